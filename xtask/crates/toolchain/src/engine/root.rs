use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Mount;

/// How a root folder's top level appears: system folders are mounted read-only, and links are repeated.
/// Mounting folders, not the root itself, leaves `/` free for further mount points.
pub struct RootLayout {
    pub folders: Vec<Mount>,
    /// Each has a name and a target.
    pub links: Vec<(String, PathBuf)>,
}

impl RootLayout {
    pub fn read(root: &Path) -> Result<Self> {
        anyhow::ensure!(root.join("usr").is_dir(), "{} is not a root folder: it has no usr", root.display());
        let mut layout = Self { folders: Vec::new(), links: Vec::new() };
        for name in ["bin", "etc", "lib", "lib64", "opt", "sbin", "usr", "var"] {
            let host = root.join(name);
            match std::fs::read_link(&host) {
                Ok(target) => layout.links.push((name.to_owned(), target)),
                Err(_) if host.is_dir() => {
                    layout.folders.push(Mount { host, inside: format!("/{name}"), writable: false })
                }
                Err(_) => {}
            }
        }
        Ok(layout)
    }
}

pub(crate) const ROOT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
