//! Reads small text files however an editor or a shell saved them.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

/// The largest configuration or credential file, which is also Kubernetes' limit for a Secret.
const MAX_BYTES: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
    #[error("{} is larger than the limit of 1 MiB; check that it is the right file", .0.display())]
    TooLarge(PathBuf),
    #[error("{} is not text in UTF-8, UTF-16 or a Windows code page; save it as UTF-8", .0.display())]
    NotText(PathBuf),
}

/// The file's text, with no byte order mark and with `\n` line ends.
pub fn read(path: &Path) -> Result<String, Error> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::Unreadable(path.into(), error))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Error::TooLarge(path.into()));
    }
    decode(&bytes).ok_or_else(|| Error::NotText(path.into()))
}

fn decode(bytes: &[u8]) -> Option<String> {
    // Every format that we read starts with ASCII, so a zero byte gives UTF-16 away.
    let guess = match bytes {
        [1..=255, 0, ..] => UTF_16LE,
        [0, 1..=255, ..] => UTF_16BE,
        _ if str::from_utf8(bytes).is_ok() => UTF_8,
        // Code pages agree on ASCII, and ids, hosts and Entra's secrets are nothing else.
        _ => WINDOWS_1252,
    };
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((guess, 0));
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..])?;
    let text = text.trim_start_matches('\u{feff}');
    (!text.contains('\0')).then(|| text.replace("\r\n", "\n").replace('\r', "\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_saving_reads_the_same() {
        let utf16 = |text: &str, order: fn(u16) -> [u8; 2]| -> Vec<u8> {
            text.encode_utf16().flat_map(order).collect()
        };
        for bytes in [
            "a: é\n".as_bytes().to_vec(),
            "\u{feff}a: é\r\n".as_bytes().to_vec(),
            b"a: \xe9\r".to_vec(),
            utf16("\u{feff}a: é\r\n", u16::to_le_bytes),
            utf16("\u{feff}a: é\r\n", u16::to_be_bytes),
            utf16("a: é\n", u16::to_le_bytes),
            utf16("a: é\n", u16::to_be_bytes),
        ] {
            assert_eq!(decode(&bytes).as_deref(), Some("a: é\n"), "{bytes:?}");
        }
    }

    #[test]
    fn binary_and_truncated_files_are_refused() {
        assert_eq!(decode(b"0\x82\x09\x00\x02"), None);
        assert_eq!(decode(b"\xff\xfea\0b"), None);
    }

    #[test]
    fn a_file_past_the_limit_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(MAX_BYTES + 1).unwrap();
        assert!(matches!(read(file.path()), Err(Error::TooLarge(_))));
    }
}
