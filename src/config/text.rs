//! Reads small text files however an editor or a shell saved them.

use std::{
    fs::File,
    io::{
        Read, {self},
    },
    path::{Path, PathBuf},
};

/// The largest configuration or credential file, which is also Kubernetes' limit for a Secret.
pub const MAX_MIB: u64 = 1;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
    #[error("{} is larger than the limit of {} MiB; check that it is the right file", .0.display(), .1)]
    TooLarge(PathBuf, u64),
}

/// The file's text, with `\n` line ends. It is UTF-8 unless a byte order mark says otherwise.
pub fn read(path: &Path) -> Result<String, Error> {
    read_up_to(path, MAX_MIB)
}

pub fn read_up_to(path: &Path, mib: u64) -> Result<String, Error> {
    let file = File::open(path).map_err(|error| Error::Unreadable(path.into(), error))?;
    read_from(file, path, mib)
}

/// Like [`read_up_to`], from a stream that messages call `path`.
pub fn read_from(stream: impl Read, path: &Path, mib: u64) -> Result<String, Error> {
    let mut bytes = Vec::new();
    let read = stream.take((mib << 20) + 1).read_to_end(&mut bytes);
    read.map_err(|error| Error::Unreadable(path.into(), error))?;
    if bytes.len() as u64 > mib << 20 {
        return Err(Error::TooLarge(path.into(), mib));
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn saved(bytes: &[u8]) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        read(file.path()).unwrap()
    }

    #[test]
    fn every_way_of_saving_reads_the_same() {
        let utf16 = |order: fn(u16) -> [u8; 2]| -> Vec<u8> {
            "\u{feff}a: é\r\n".encode_utf16().flat_map(order).collect()
        };
        for bytes in [
            "a: é\n".into(),
            "a: é\r".into(),
            "\u{feff}a: é\r\n".into(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
        ] {
            assert_eq!(saved(&bytes), "a: é\n", "{bytes:?}");
        }
    }

    #[test]
    fn a_code_page_loses_only_its_accents() {
        assert_eq!(saved(b"# Caf\xe9\r\na: b\r\n"), "# Caf\u{fffd}\na: b\n");
    }

    #[test]
    fn a_file_past_the_limit_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len((1 << 20) + 1).unwrap();
        assert!(matches!(read(file.path()), Err(Error::TooLarge(..))));
    }
}
