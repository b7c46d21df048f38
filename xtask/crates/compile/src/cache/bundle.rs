//! Cache entries in a `.tar.gz`, to carry them between machines.

use std::collections::BTreeSet;
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use hipwheel_support::error::Hint;
use hipwheel_support::files;
use hipwheel_support::text::join;
use serde::{Deserialize, Serialize};

use super::Store;
use super::entry::{self, CachedResult, FORMAT, Kind, Name};

/// This is the first member. Every other one is named as in the store.
const HEADER: &str = "hipwheel-cache.json";
/// A bundle with more bad members than this is not worth reading on.
const MOST_FAULTS: usize = 20;

#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
}

#[derive(Debug, Default, Serialize)]
pub struct Counts {
    pub units: usize,
    pub objects: usize,
}

#[derive(Debug, Default, Serialize)]
pub struct Imported {
    pub bundles: usize,
    #[serde(flatten)]
    pub counts: Counts,
    /// This says what was refused, and why.
    pub faults: Vec<String>,
}

/// Writes the whole store, or just the objects in `only` with the variants that lead to them.
pub fn export(store: &Store, path: &Path, only: Option<&BTreeSet<Name>>) -> Result<Counts> {
    let wanted = |name: &Name| only.is_none_or(|names| names.contains(name));
    let keys: BTreeSet<Name> =
        store.list().into_iter().map(|it| it.name).filter(|it| it.kind == Kind::Unit && wanted(it)).collect();
    let path = std::path::absolute(path)?;
    let mut counts = Counts::default();
    files::publish(path.parent().context("a bundle needs a file name")?, &path, |file| {
        // The members are compressed already.
        let mut archive = tar::Builder::new(GzEncoder::new(file, Compression::fast()));
        append(&mut archive, HEADER, &serde_json::to_vec(&Header { format: FORMAT })?)?;
        let mut written = BTreeSet::new();
        for key in &keys {
            let mut variants: Vec<CachedResult> = store.value(key).unwrap_or_default();
            for CachedResult { object, .. } in &variants {
                if wanted(object)
                    && !written.contains(object)
                    && let Some(packed) = store.packed_object(object)
                {
                    append(&mut archive, &object.to_string(), &packed)?;
                    written.insert(object.clone());
                }
            }
            variants.retain(|variant| written.contains(&variant.object));
            if !variants.is_empty() {
                append(&mut archive, &key.to_string(), &entry::pack(key, &variants))?;
                counts.units += 1;
            }
        }
        counts.objects = written.len();
        archive.into_inner()?.finish()?;
        Ok(())
    })?;
    Ok(counts)
}

fn append(archive: &mut tar::Builder<impl Write>, name: &str, content: &[u8]) -> io::Result<()> {
    let mut header = tar::Header::new_ustar();
    header.set_size(content.len() as u64);
    header.set_mode(0o644);
    archive.append_data(&mut header, name, content)
}

/// Takes every sound entry of the bundles, and of the `.tar.gz` files at any depth in the folders.
pub fn import(store: &Store, paths: &[PathBuf]) -> Result<Imported> {
    let mut imported = Imported::default();
    for found in paths.iter().flat_map(|path| walkdir::WalkDir::new(path).sort_by_file_name()) {
        let path = match found {
            Ok(found) if found.path().is_dir() => continue,
            Ok(found) if found.depth() > 0 && !is_bundle_name(found.path()) => continue,
            Ok(found) => found.into_path(),
            Err(error) => {
                imported.faults.push(format!("{:#}", anyhow::Error::new(error)));
                continue;
            }
        };
        imported.bundles += 1;
        let mut faults = Vec::new();
        if let Err(error) = read(store, &path, &mut imported.counts, &mut faults) {
            faults.push(hipwheel_support::error::explain(&error));
        }
        imported.faults.extend(faults.iter().map(|fault| format!("{}: {fault}", path.display())));
    }
    if imported.bundles == 0 && imported.faults.is_empty() {
        imported
            .faults
            .push(format!("there is no .tar.gz in {}", join(paths.iter().map(|it| it.display()), " or ")));
    }
    store.prune(store.limit)?;
    Ok(imported)
}

fn is_bundle_name(path: &Path) -> bool {
    let name = files::file_name(path).to_lowercase();
    name.ends_with(".tar.gz") || name.ends_with(".tgz")
}

fn read(store: &Store, path: &Path, counts: &mut Counts, faults: &mut Vec<String>) -> Result<()> {
    let mut archive = tar::Archive::new(GzDecoder::new(BufReader::new(fs_err::File::open(path)?)));
    // Raw, so that no extension header of any size is read into memory.
    let mut members = archive.entries()?.raw(true);
    let first = members.next().and_then(Result::ok).filter(|it| *it.path_bytes() == *HEADER.as_bytes());
    let header = first.and_then(|it| serde_json::from_reader::<_, Header>(it.take(4096)).ok());
    let Header { format } = header.context("it is not a bundle that `hipwheel cache export` wrote")?;
    ensure!(
        format == FORMAT,
        anyhow!("it has format {format}, and this hipwheel reads {FORMAT}")
            .hint("export and import with one version")
    );
    for member in members {
        let member = member.context("it is damaged")?;
        let shown = String::from_utf8_lossy(&member.path_bytes()).escape_debug().to_string();
        ensure!(member.size() <= Kind::Object.limit(), "`{shown}` is larger than any entry");
        match checked(store, &shown, member) {
            Ok((name, packed)) => {
                store.write(&name, &packed)?;
                *(if name.kind == Kind::Unit { &mut counts.units } else { &mut counts.objects }) += 1;
            }
            Err(error) => faults.push(format!("refused `{shown}`: {error:#}")),
        }
        ensure!(faults.len() < MOST_FAULTS, "gave up after {MOST_FAULTS} bad members");
    }
    // The checksum of the whole stream comes after the end of the archive.
    entry::read_limited(archive.into_inner(), 1 << 20).context("it is damaged")?;
    Ok(())
}

/// Gives what to write for one member. Its name only ever selects a file of the store.
fn checked(store: &Store, name: &str, member: tar::Entry<impl Read>) -> Result<(Name, Vec<u8>)> {
    ensure!(member.header().entry_type().is_file(), "it is not a plain file");
    let name: Name = name.parse().map_err(anyhow::Error::msg)?;
    let packed = entry::read_limited(member, name.kind.limit())?;
    let packed = match name.kind {
        Kind::Object => entry::unpack_object(&name, &packed).map(|_| packed)?,
        Kind::Unit => entry::pack(&name, &store.merged(&name, entry::unpack(&name, &packed)?)),
        Kind::Note => bail!("it describes another machine"),
    };
    Ok((name, packed))
}

#[cfg(test)]
mod tests {
    use super::entry::tests::variant;
    use super::*;

    struct Fixture {
        folder: tempfile::TempDir,
        key: Name,
    }

    impl Fixture {
        fn new() -> Self {
            Self { folder: tempfile::tempdir().unwrap(), key: Name::hash(Kind::Unit, "key") }
        }

        fn path(&self, name: &str) -> PathBuf {
            self.folder.path().join(name)
        }

        /// Makes a store whose one unit has a variant for each of `contents`.
        fn store(&self, name: &str, contents: &[&str]) -> Store {
            let store = Store::new(self.path(name), u64::MAX);
            for content in contents {
                let variant = variant(content, content.as_bytes());
                store.write(&variant.object, &entry::pack_object(content.as_bytes())).unwrap();
                let variants = store.merged(&self.key, vec![variant]);
                store.write(&self.key, &entry::pack(&self.key, &variants)).unwrap();
            }
            store
        }
    }

    #[test]
    fn importing_adds_to_what_is_there() {
        let fixture = Fixture::new();
        export(&fixture.store("from", &["a"]), &fixture.path("in/deep/a.tar.gz"), None).unwrap();
        std::fs::write(fixture.path("in/README"), "not a bundle").unwrap();
        let to = fixture.store("to", &["b"]);
        let imported = import(&to, &[fixture.path("in")]).unwrap();
        assert_eq!((imported.bundles, imported.faults), (1, vec![]));
        assert_eq!(to.value(&fixture.key), Some(vec![variant("a", b"a"), variant("b", b"b")]));
        assert_eq!(to.stats().objects, 2);
    }

    #[test]
    fn a_folder_with_no_bundle_is_a_fault() {
        let fixture = Fixture::new();
        let faults = import(&fixture.store("to", &[]), &[fixture.path("")]).unwrap().faults;
        assert!(faults.concat().starts_with("there is no .tar.gz in"), "{faults:?}");
    }

    #[test]
    fn a_chosen_export_holds_only_what_was_chosen() {
        let fixture = Fixture::new();
        let only = BTreeSet::from([fixture.key.clone(), Name::hash(Kind::Object, "b")]);
        export(&fixture.store("from", &["a", "b"]), &fixture.path("b.tar.gz"), Some(&only)).unwrap();
        let to = fixture.store("to", &[]);
        import(&to, &[fixture.path("b.tar.gz")]).unwrap();
        assert_eq!(to.value(&fixture.key), Some(vec![variant("b", b"b")]));
        assert_eq!(to.stats().objects, 1);
    }

    #[test]
    fn every_cut_is_a_fault() {
        let fixture = Fixture::new();
        let (path, to) = (fixture.path("a.tar.gz"), fixture.store("to", &[]));
        export(&fixture.store("from", &["a"]), &path, None).unwrap();
        let whole = std::fs::read(&path).unwrap();
        for length in (0..whole.len()).rev().step_by(7) {
            std::fs::write(&path, &whole[..length]).unwrap();
            assert!(!import(&to, std::slice::from_ref(&path)).unwrap().faults.is_empty(), "cut at {length}");
        }
    }
}
