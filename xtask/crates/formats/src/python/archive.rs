//! The members of a wheel, as they are.

use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result};
use zip::ZipArchive;

use super::WheelName;

pub struct Archive {
    pub name: WheelName,
    pub dist_info: String,
    /// Its files. Folders are left out.
    pub members: Vec<String>,
    zip: ZipArchive<BufReader<fs_err::File>>,
}

pub struct Opened<R> {
    pub content: R,
    pub size: u64,
    pub executable: bool,
}

impl Archive {
    pub fn open(path: &Path) -> Result<Self> {
        let read = || {
            let zip = ZipArchive::new(BufReader::new(fs_err::File::open(path)?))?;
            let mut members: Vec<String> =
                zip.file_names().map(|name| name.map(String::from)).collect::<Result<_, _>>()?;
            members.retain(|name| !name.ends_with('/'));
            let mut folders = members.iter().filter_map(|name| name.strip_suffix("/WHEEL"));
            let dist_info = folders.find(|it| it.ends_with(".dist-info") && !it.contains('/'));
            let dist_info = dist_info.context("it has no .dist-info/WHEEL")?.to_owned();
            anyhow::Ok(Self { name: WheelName::of(path)?, dist_info, members, zip })
        };
        read().with_context(|| format!("cannot read the wheel {}", path.display()))
    }

    pub fn member(&mut self, name: &str) -> Result<Opened<impl Read + '_>> {
        let content =
            self.zip.by_name(name).with_context(|| format!("cannot read {name} of {}", self.name))?;
        let (size, executable) = (content.size(), content.unix_mode().is_some_and(|mode| mode & 0o100 != 0));
        Ok(Opened { content, size, executable })
    }

    /// A file of `.dist-info`.
    pub fn metadata(&mut self, name: &str) -> Result<String> {
        Ok(std::io::read_to_string(self.member(&format!("{}/{name}", self.dist_info))?.content)?)
    }

    pub fn head(&mut self, name: &str, length: u64) -> Result<Vec<u8>> {
        let mut head = Vec::new();
        self.member(name)?.content.take(length).read_to_end(&mut head)?;
        Ok(head)
    }

    pub fn extract(&mut self, name: &str, to: &Path) -> Result<()> {
        fs_err::create_dir_all(to.parent().context("a file needs a folder")?)?;
        std::io::copy(&mut self.member(name)?.content, &mut fs_err::File::create(to)?)?;
        Ok(())
    }
}

/// A member's path below site-packages, if that is where it goes.
pub fn installed_path(path: &str) -> &str {
    let moved = [".data/purelib/", ".data/platlib/"].iter().find_map(|mark| path.split_once(mark));
    moved.filter(|(top, _)| !top.contains('/')).map_or(path, |(_, rest)| rest)
}

/// The package or module that a member belongs to: `a` for `a/b.py`, and for `a.cpython-312.so`.
pub fn top_level_name(path: &str) -> Option<&str> {
    match installed_path(path).split_once('/') {
        Some((folder, _)) => Some(folder).filter(|folder| !folder.contains('.')),
        None => installed_path(path).split('.').next(),
    }
}
