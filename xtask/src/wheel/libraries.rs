//! Which libraries go into a wheel, and every reason to refuse them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rayon::prelude::*;

use crate::artifact::collect::{self, Found};
use crate::artifact::record::Record;
use crate::binary::Linkage;
use crate::matrix::Pattern;
use crate::plan::{Plan, Target};
use crate::rocm::{Backend, Os};
use crate::support::error::Hint;
use crate::support::files::{self, file_name};
use crate::support::text::join;

pub struct Library {
    pub name: String,
    pub path: PathBuf,
    pub sha256: String,
    pub linkage: Linkage,
    pub record: Option<Record>,
}

impl Library {
    fn read(Found { name, path }: Found) -> Result<Self> {
        let (sha256, record) = (files::sha256_file(&path)?, Record::beside(&path)?);
        if let Some(record) = &record {
            ensure!(
                (&record.library, &record.sha256) == (&name, &sha256),
                anyhow!("{} is not the file that its record describes", path.display())
                    .hint("build it again")
            );
        }
        let linkage =
            Linkage::of_file(&path).with_context(|| format!("cannot read the library {}", path.display()))?;
        if let Some(record) = record.as_ref().filter(|it| it.target.is_some() && it.os != linkage.format.os())
        {
            bail!("{} is recorded for {}, and is not a {} library", path.display(), record.os, record.os);
        }
        Ok(Self { name, path, sha256, linkage, record })
    }

    fn is_rocm(&self, plan: &Plan) -> bool {
        match &self.record {
            Some(record) => record.backend == Backend::Hip,
            None => plan.project().libraries.hip.iter().any(|pattern| pattern.matches(&self.name)),
        }
    }
}

/// The libraries of each platform's wheel: those under `folders` or, with none, the selected targets'.
pub fn gather(plan: &Plan, folders: &[PathBuf]) -> Result<BTreeMap<Os, Vec<Library>>> {
    let mut paths = Vec::new();
    for folder in folders {
        paths.extend(under(plan, folder)?);
    }
    for target in plan.targets.iter().filter(|_| folders.is_empty()) {
        paths.extend(of_target(plan, target)?.into_iter().map(|path| Found { name: file_name(&path), path }));
    }
    let libraries: Vec<Library> = paths.into_par_iter().map(Library::read).collect::<Result<_>>()?;
    ensure!(
        !libraries.is_empty(),
        "the wheel would hold no ROCm library: there is no library under {}",
        join(folders.iter().map(|folder| folder.display()), ", ")
    );

    let mut by_os: BTreeMap<Os, Vec<Library>> = BTreeMap::new();
    for library in libraries {
        if plan.explicit {
            check_plan(plan, &library)?;
        }
        add(by_os.entry(library.linkage.format.os()).or_default(), library)?;
    }
    for (os, libraries) in &mut by_os {
        libraries.sort_by(|a, b| a.name.cmp(&b.name));
        ensure!(
            libraries.iter().any(|library| library.is_rocm(plan)),
            anyhow!(
                "the {os} wheel would hold no ROCm library, only {}",
                join(libraries.iter().map(|library| &library.name), ", ")
            )
            .hint("select a HIP target too")
        );
    }
    check_one_source(by_os.values().flatten())?;
    Ok(by_os)
}

/// Every library, under the names that `build` would keep of its links.
fn under(plan: &Plan, folder: &Path) -> Result<Vec<Found>> {
    let own = Backend::ALL.into_iter().flat_map(|backend| plan.project().libraries.of(backend)).cloned();
    let patterns: Vec<Pattern> = own.chain(["*".parse().expect("a fixed pattern")]).collect();
    let mut by_folder: BTreeMap<Option<PathBuf>, Vec<PathBuf>> = BTreeMap::new();
    for path in collect::files_under(folder)? {
        by_folder.entry(path.parent().map(Path::to_owned)).or_default().push(path);
    }
    let chosen =
        by_folder.values().map(|files| collect::choose(files, &patterns)).collect::<Result<Vec<_>>>()?;
    Ok(chosen.concat())
}

fn of_target(plan: &Plan, target: &Target) -> Result<Vec<PathBuf>> {
    let folder = plan.places.output(target.os);
    let (own, others): (Vec<Record>, Vec<Record>) = collect::records_in(&folder)
        .into_iter()
        .partition(|record| record.target.as_ref() == Some(&target.name));
    let patterns = plan.project().libraries.of(target.backend);
    let matches = |name: &str| patterns.iter().any(|pattern| pattern.matches(name));
    let stand_ins = others.iter().filter(|record| own.is_empty() && matches(&record.library));
    for record in own.iter().chain(stand_ins) {
        if let Some(departure) = record.departure_from(target) {
            bail!(
                anyhow!("{} is not the library of {}: {departure}", record.library, target.name)
                    .hint(format!("build {} first, with the same selection", target.name))
            );
        }
    }
    if own.is_empty() {
        // A record that cannot be read is the likelier cause, so it speaks first.
        for path in
            collect::files_under(&folder).unwrap_or_default().iter().filter(|path| matches(&file_name(path)))
        {
            Record::beside(path)?;
        }
        bail!(
            anyhow!("{} has no library with a record in {}", target.name, folder.display())
                .hint("run `hipwheel build` first, or name a folder with --libs")
        );
    }
    Ok(own.iter().map(|record| folder.join(&record.library)).collect())
}

/// A library that a target built must be what a selected target of its platform plans.
fn check_plan(plan: &Plan, library: &Library) -> Result<()> {
    let Some((record, built_for)) = library.record.as_ref().and_then(|it| Some((it, it.target.as_ref()?)))
    else {
        return Ok(());
    };
    let selected: Vec<&Target> = plan.targets.iter().filter(|target| target.os == record.os).collect();
    let departure = match selected.iter().find(|target| target.name == *built_for) {
        Some(target) => record.departure_from(target),
        None if selected.is_empty() => None,
        None => Some(format!("it was built for target {built_for}, which is not selected")),
    };
    departure.map_or(Ok(()), |departure| bail!("{} is not in the plan: {departure}", library.path.display()))
}

/// The same file twice is one library; letter case does not tell names apart on Windows.
fn add(libraries: &mut Vec<Library>, library: Library) -> Result<()> {
    let describe = |library: &Library| match library.record.as_ref().and_then(|record| record.target.as_ref())
    {
        Some(target) => format!("{} (target {target})", library.path.display()),
        None => library.path.display().to_string(),
    };
    match libraries.iter_mut().find(|other| other.name.eq_ignore_ascii_case(&library.name)) {
        None => libraries.push(library),
        Some(other) if other.sha256 == library.sha256 => {
            other.record = other.record.take().or(library.record)
        }
        Some(other) => bail!(
            "two different files are named {}: {} and {}",
            library.name,
            describe(other),
            describe(&library)
        ),
    }
    Ok(())
}

fn check_one_source<'a>(libraries: impl Iterator<Item = &'a Library>) -> Result<()> {
    let mut known = libraries.filter_map(|library| {
        Some((library.path.as_path(), library.record.as_ref()?.source_digest.as_ref()?))
    });
    let Some((first, digest)): Option<(&Path, _)> = known.next() else { return Ok(()) };
    match known.find(|(_, other)| *other != digest) {
        Some((second, _)) => bail!(
            anyhow!("{} and {} were built from different sources", first.display(), second.display()).hint(
                "build every target again from one commit, with no file added or changed in \
             between that git does not ignore"
            )
        ),
        None => Ok(()),
    }
}
