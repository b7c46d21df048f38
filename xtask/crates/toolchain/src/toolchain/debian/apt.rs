//! The host's apt, set up as mmdebstrap sets it up, so that it chooses the packages that mmdebstrap would.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use hipwheel_support::error::Hint;
use hipwheel_support::files::{self, slashed};
use hipwheel_support::process::{self, Log};
use hipwheel_support::text::join;
use percent_encoding::percent_decode_str;

use super::keyring;

/// The version of each package.
pub type Versions = BTreeMap<String, String>;

/// These are the files of a root that say where its packages come from.
const SETTINGS: [&str; 4] = ["sources.list", "sources.list.d", "preferences.d", "apt.conf.d/99mmdebstrap"];

/// It sees a root's sources and no installed package.
pub struct Apt {
    folder: PathBuf,
}

impl Apt {
    /// Fetches the package lists of `root`'s sources into `folder`.
    pub fn new(root: &Path, folder: PathBuf, log: &mut Log) -> Result<Self> {
        let text = slashed(&folder);
        ensure!(!text.contains(['"', '\n']), "apt cannot quote the path {text}");
        for name in ["etc/apt/preferences.d", "var/lib/apt/lists/partial", "var/cache/apt/archives/partial"] {
            fs_err::create_dir_all(folder.join(name))?;
        }
        let settings =
            SETTINGS.iter().flat_map(|name| walkdir::WalkDir::new(root.join("etc/apt").join(name)));
        for file in settings.flatten().filter(|entry| entry.file_type().is_file()) {
            files::write(&folder.join(file.path().strip_prefix(root)?), fs_err::read(file.path())?)?;
        }
        fs_err::write(folder.join("status"), "")?;
        fs_err::copy(keyring::current()?, folder.join("keyring.gpg"))?;
        let configuration = format!(
            "Dir \"{text}\";\nDir::State::Status \"{text}/status\";\nDir::Etc::Trusted \"{text}/keyring.gpg\";\n\
             Dir::Etc::TrustedParts \"/etc/apt/trusted.gpg.d\";\n\
             APT::Install-Recommends false;\nAPT::Sandbox::User root;\nAcquire::Languages none;\n"
        );
        fs_err::write(folder.join("apt.conf"), configuration)?;
        let apt = Self { folder };
        log.require_quietly("apt-get update", apt.command(&["update", "--error-on=any"]))?;
        Ok(apt)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("apt-get");
        command.env("APT_CONFIG", self.folder.join("apt.conf")).env("LC_ALL", "C").arg("-qq").args(arguments);
        command
    }

    /// Gives what a new root with `packages` would hold. Like mmdebstrap, it settles the essential ones first.
    pub fn resolve(&self, packages: &[&str]) -> Result<Versions> {
        let essential = self.would_fetch(&["dist-upgrade"])?;
        let names = essential.keys().map(String::as_str).chain(packages.iter().copied());
        self.would_fetch(&["install", "--"].into_iter().chain(names).collect::<Vec<_>>())
    }

    fn would_fetch(&self, arguments: &[&str]) -> Result<Versions> {
        // At its quietest, apt does not say which packages conflict.
        let output =
            process::capture(self.command(&[&["-q=1", "--yes", "--print-uris"], arguments].concat()))?;
        ensure!(output.status.success(), refusal("choosing the Debian root's packages", &output.text, None));
        let printed = output.answer;
        printed.lines().filter(|line| line.starts_with('\'')).map(name_and_version).collect()
    }

    /// Downloads `packages`, which apt checks against the signed lists, and gives their folder.
    pub fn download(&self, packages: &[String], log: &mut Log) -> Result<PathBuf> {
        let folder = files::fresh_folder(self.folder.join("debs"))?;
        if !packages.is_empty() {
            let mut command = self.command(&["download"]);
            command.args(packages).current_dir(&folder);
            log.require_briefly("apt-get download", command)?;
        }
        Ok(folder)
    }
}

/// Gives the error for a failed `step`. It holds the packages that apt could not install together, and its errors.
pub fn refusal(step: &str, printed: &str, log: Option<&Path>) -> anyhow::Error {
    let conflicts = printed.lines().skip_while(|line| !line.ends_with("unmet dependencies:")).skip(1);
    let conflicts =
        Vec::from_iter(conflicts.take_while(|line| line.starts_with(' ')).map(str::trim).take(10));
    // The newer solver explains itself in the indented lines after an error.
    let errors = printed.lines().skip_while(|line| !line.starts_with("E: "));
    let errors = errors.filter(|line| line.starts_with("E: ") || line.starts_with("   ")).take(12);
    let lines = join(conflicts.iter().copied().chain(errors), "\n    ");
    let log = log.map(|log| format!("\nfull log: {}", log.display())).unwrap_or_default();
    let error = anyhow!("{step} failed:\n    {lines}{log}");
    if conflicts.is_empty() {
        return error;
    }
    error.hint("remove one of them from the target's `debian.packages`, or try `suite: experimental` with `rocm: 7.2`")
}

/// Reads a line such as `'URL' git_1%3a2.55.0-1_amd64.deb 9000 SHA256:…`.
fn name_and_version(line: &str) -> Result<(String, String)> {
    let read = || {
        let mut parts =
            line.rsplit_once("' ")?.1.split('_').map(|it| percent_decode_str(it).decode_utf8_lossy());
        Some((parts.next()?.into_owned(), parts.next()?.into_owned()))
    };
    read().with_context(|| format!("apt printed an unknown kind of line: {line}"))
}

/// Gives what dpkg lists in `root`.
pub fn installed(root: &Path) -> Result<Versions> {
    let status = fs_err::read_to_string(root.join("var/lib/dpkg/status"))?;
    let package = |stanza: &str| {
        let field = |name| stanza.lines().find_map(|line| line.strip_prefix(name)).map(str::to_owned);
        field("Package: ").zip(field("Version: "))
    };
    Ok(status.split("\n\n").filter_map(package).collect())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_version_keeps_its_epoch() {
        let line = "'http://mirror/g/git_2.55.0-1_amd64.deb' git_1%3a2.55.0-1+b1_amd64.deb 9000 MD5Sum:00";
        assert_eq!(super::name_and_version(line).unwrap(), ("git".into(), "1:2.55.0-1+b1".into()));
    }
}
