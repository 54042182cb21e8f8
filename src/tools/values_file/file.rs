//! The values file on disk. It is replaced whole or not at all.

use std::{
    fs,
    io::{
        Write, {self},
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use tempfile::NamedTempFile;

use super::{Values, yaml};
use crate::config::text;

#[derive(Debug)]
pub struct ValuesFile {
    pub path: PathBuf,
    pub values: Values,
    text: String,
    exists: bool,
}

impl ValuesFile {
    pub fn read(path: &Path) -> Result<Self> {
        let text = match text::read(path) {
            Err(text::Error::Unreadable(_, error)) if error.kind() == io::ErrorKind::NotFound => {
                None
            }
            text => Some(text?),
        };
        let directory = directory(path);
        ensure!(
            directory.is_dir(),
            "the directory {} does not exist",
            directory.display()
        );
        Self::parse(path, text)
    }

    pub fn parse(path: &Path, text: Option<String>) -> Result<Self> {
        let values = Values::parse(text.as_deref().unwrap_or_default());
        let values = values.map_err(|why| anyhow!("{} {why}", path.display()))?;
        Ok(Self {
            path: path.into(),
            values,
            exists: text.is_some(),
            text: text.unwrap_or_default(),
        })
    }

    /// A file that does not exist yet starts from `text`, such as the values of the running release.
    pub fn or_starting_from(self, text: Option<String>) -> Result<Self> {
        match text.filter(|_| !self.exists) {
            Some(text) => Ok(Self {
                exists: false,
                ..Self::parse(&self.path, Some(text))?
            }),
            None => Ok(self),
        }
    }

    pub fn exists(&self) -> bool {
        self.exists
    }

    /// Whether writing `values` would leave nothing in it, not even a comment.
    pub fn is_deleted_by(&self, values: &Values) -> bool {
        values.is_empty() && self.exists && !self.text.contains('#')
    }

    /// Returns where the old file was kept, if it had to be.
    pub fn write(&self, values: &Values) -> Result<Option<PathBuf>> {
        if *values == self.values && self.exists {
            return Ok(None);
        }
        if self.is_deleted_by(values) {
            fs::remove_file(&self.path)
                .with_context(|| format!("cannot remove {}", self.path.display()))?;
            return Ok(None);
        }
        let new = yaml::rewrite(&self.text, &self.values.0, &values.0)?;
        self.replace(&new)
            .with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn replace(&self, new: &yaml::Rewritten) -> io::Result<Option<PathBuf>> {
        // Renaming over a symbolic link would replace the link.
        let target = if self.exists() {
            self.path.canonicalize()?
        } else {
            self.path.clone()
        };
        let mut file = NamedTempFile::new_in(directory(&target))?;
        let mut text = new.text.clone();
        if self.exists() {
            file.as_file()
                .set_permissions(fs::metadata(&target)?.permissions())?;
            if fs::read(&target)?.ends_with(b"\r\n") {
                text = text.replace('\n', "\r\n");
            }
        }
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        // Bytes that were not UTF-8 were read as this character.
        let lossy = new.lossy || text.contains(char::REPLACEMENT_CHARACTER);
        let backup = (lossy && self.exists())
            .then(|| self.keep_copy())
            .transpose()?;
        file.persist(target)?;
        Ok(backup)
    }

    /// An earlier copy may be the only one with the comments, so none is overwritten.
    fn keep_copy(&self) -> io::Result<PathBuf> {
        let (mut copy, mut number) = (self.path.with_added_extension("bak"), 1);
        while copy.symlink_metadata().is_ok() {
            number += 1;
            copy = self.path.with_added_extension(format!("{number}.bak"));
        }
        fs::copy(&self.path, &copy)?;
        Ok(copy)
    }
}

fn directory(path: &Path) -> &Path {
    let parent = path
        .parent()
        .filter(|parent| !parent.as_os_str().is_empty());
    parent.unwrap_or(Path::new("."))
}
