//! Base wheel and libraries in, one wheel out.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use hipwheel_formats::binary::{Format, Linkage, is_module_name, is_native_name};
use hipwheel_formats::python::archive::{Archive, installed_path, top_level_name};
use hipwheel_formats::python::{PlatformTag, WheelName, tags};
use hipwheel_formats::rocm::Os;
use hipwheel_plan::plan::{Plan, WheelPlan};
use hipwheel_support::error::Hint;
use hipwheel_support::files::{self, file_name};
use hipwheel_support::text::{did_you_mean, join};
use hipwheel_support::ui;
use rayon::prelude::*;

use super::identity::Identity;
use super::parts::Parts;
use super::sbom;
use super::write::{Member, Packer};
use crate::artifact::Artifact;
use crate::artifact::library::Library;
use crate::artifact::record::Record;

/// Compresses the libraries, largest first so that no core is left with a big one at the end.
pub fn compress_libraries(packer: &Packer, package: &str, libraries: &[Library]) -> Result<Vec<Member>> {
    let mut sized = libraries
        .iter()
        .map(|library| Ok((fs_err::metadata(&library.path)?.len(), library)))
        .collect::<Result<Vec<_>>>()?;
    sized.sort_by_key(|(size, _)| std::cmp::Reverse(*size));
    let compress = |(size, library): (u64, &Library)| {
        let member =
            packer.compress(library.member(package), fs_err::File::open(&library.path)?, size, true)?;
        ensure!(
            hex::encode(member.sha256) == library.sha256,
            "{} changed while it was packed",
            library.path.display()
        );
        Ok(member)
    };
    sized.into_iter().par_bridge().map(compress).collect()
}

pub struct Assembly<'a> {
    pub plan: &'a Plan,
    pub parts: &'a Parts,
    pub base: &'a Artifact,
    pub packer: &'a Packer,
}

/// A wheel that has yet to be repaired.
pub struct Assembled {
    pub path: PathBuf,
    /// Each native file, by its path in the wheel.
    pub natives: Vec<(String, Linkage)>,
}

impl Assembly<'_> {
    /// Writes the wheel into `folder`. `members` are the compressed libraries.
    pub fn write(&self, mut members: Vec<Member>, folder: &Path) -> Result<Assembled> {
        let Self { plan, parts, packer, .. } = *self;
        let made = self.base.wheel.as_ref().context("the backend made no wheel")?;
        let mut base = Archive::open(&made.path)?;
        self.check_package(&base.members)?;
        let identity = Identity::of(parts, &mut base)?;
        members.iter_mut().for_each(|member| member.name = identity.path(&member.name));
        let paths: Vec<String> = parts
            .built
            .libraries
            .iter()
            .map(|it| identity.path(&it.member(&plan.project().package)))
            .collect();
        let mut natives = Vec::from_iter(
            paths.iter().cloned().zip(parts.built.libraries.iter().map(|it| it.linkage.clone())),
        );
        let of_base = self.add_base(&mut base, &identity, &mut members)?;
        // The backend's Python says nothing of a module that CMake built.
        let built_with = made.record.python.filter(|_| parts.built.wheel.is_some() || !of_base.is_empty());
        natives.extend(of_base);

        let names: Vec<String> = natives.iter().map(|(path, _)| file_name(Path::new(path))).collect();
        let by_name = names.iter().map(String::as_str).zip(natives.iter().map(|(_, linkage)| linkage));
        let mut name = tags::by_contents(&identity.name, by_name, built_with);
        name.platform = platform(&parts.wheel, &natives)?.to_string();

        let mut texts = vec![("WHEEL".to_owned(), retag(&base.metadata("WHEEL")?, &name).into_bytes())];
        texts.extend(identity.metadata.clone().map(|text| ("METADATA".to_owned(), text.into_bytes())));
        for record in parts.built.libraries.iter().filter_map(|it| it.record.as_ref()) {
            let record =
                Record { path: record.path.as_ref().map(|path| identity.path(path)), ..record.clone() };
            texts.push((record.path_in_wheel(), record.to_json()));
        }
        let listed = parts.built.libraries.iter().zip(&paths);
        let listed =
            listed.map(|(it, path)| sbom::Library { path, sha256: &it.sha256, record: it.record.as_ref() });
        texts.push((
            sbom::FILE.to_owned(),
            sbom::document(&name.distribution, &name.version, &Vec::from_iter(listed)),
        ));
        let dist_info = identity.dist_info();
        for (file, bytes) in texts {
            members.push(packer.text(format!("{dist_info}/{file}"), &bytes)?);
        }
        drop(base);
        let path = folder.join(name.to_string());
        files::publish(&plan.places.staging(), &path, |file| packer.write(members, &dist_info, file))?;
        Ok(Assembled { path, natives })
    }

    /// Adds the base wheel's files to `members`, except those that are there or are written anew. Gives the
    /// native ones.
    fn add_base(
        &self,
        base: &mut Archive,
        identity: &Identity,
        members: &mut Vec<Member>,
    ) -> Result<Vec<(String, Linkage)>> {
        let rewritten = ["WHEEL", "RECORD", "RECORD.jws", "RECORD.p7s"]
            .into_iter()
            .chain(identity.metadata.as_ref().map(|_| "METADATA"));
        let rewritten = rewritten.map(|file| format!("{}/{file}", identity.dist_info()));
        let ours: BTreeSet<String> =
            members.iter().map(|it| it.name.clone()).chain(rewritten).map(|it| it.to_lowercase()).collect();
        let (os, mut natives) = (self.parts.wheel.os, Vec::new());
        for member in std::mem::take(&mut base.members) {
            let path = identity.path(&member);
            if ours.contains(&path.to_lowercase()) {
                continue;
            }
            let edited =
                self.base.libraries.iter().find(|native| native.member("") == installed_path(&member));
            // Under pep517 every native file is among the libraries.
            if self.parts.built.wheel.is_none() && is_native_name(&member) {
                let copy = self.plan.places.staging().join("native");
                base.extract(&member, &copy)?;
                let linkage = Linkage::of_file(edited.map_or(&copy, |native| &native.path));
                let linkage = linkage.with_context(|| format!("cannot read {member} of the base wheel"))?;
                if (linkage.format == Format::Pe) != (os == Os::Windows) {
                    let name = file_name(Path::new(&member));
                    ensure!(
                        !is_module_name(&name) && !linkage.is_extension_module(&name),
                        anyhow!("the base wheel's extension module {member} is not for {os}")
                            .hint(format!("make the {os} wheel on {os}"))
                    );
                    ui::warn(format_args!("{member} of the base wheel is not for {os}, and is left out"));
                    continue;
                }
                natives.push((path.clone(), linkage));
            }
            let file = base.member(&member)?;
            members.push(match edited {
                Some(native) => self.packer.file(path, &native.path, file.executable)?,
                None => self.packer.compress(path, file.content, file.size, file.executable)?,
            });
        }
        Ok(natives)
    }

    /// Libraries in a package that the wheel lacks would install, and never be found.
    fn check_package(&self, members: &[String]) -> Result<()> {
        let package = &self.plan.project().package;
        let top = package.split('.').next().unwrap_or(package);
        // Under pep517 no library has to be placed, so a single module will do.
        let counted = members
            .iter()
            .filter(|path| self.parts.built.wheel.is_some() || installed_path(path).contains('/'));
        let names: BTreeSet<&str> = counted.filter_map(|path| top_level_name(path)).collect();
        if names.contains(top) {
            return Ok(());
        }
        let holds = if names.is_empty() { "no package".to_owned() } else { join(&names, ", ") };
        let why =
            format!("the base wheel has no package `{top}`; it holds {holds}{}", did_you_mean(top, names));
        Err(self.plan.file.error_at("project/package", why))
    }
}

/// The oldest tag that every library meets, or the matrix's own if they meet that.
fn platform(wheel: &WheelPlan, needs: &[(String, Linkage)]) -> Result<PlatformTag> {
    if wheel.os == Os::Windows {
        return Ok(PlatformTag::Windows);
    }
    let required = needs
        .iter()
        .map(|(name, linkage)| Ok((name, PlatformTag::required_by(linkage).with_context(|| name.clone())?)));
    let required = required.collect::<Result<Vec<_>>>()?;
    let (library, (needed, evidence)) =
        required.into_iter().max_by_key(|(_, (tag, _))| tag.age()).context("no library")?;
    pinned_or(wheel, needed, &format!("{library} needs {needed} ({evidence})"))
}

/// The matrix's tag, if it pins one. `why` says which library needs the tag `oldest`.
pub fn pinned_or(wheel: &WheelPlan, oldest: PlatformTag, why: &str) -> Result<PlatformTag> {
    let Some(pinned) = wheel.settings.platform.filter(|it| *it != PlatformTag::Windows) else {
        return Ok(oldest);
    };
    ensure!(
        pinned.age() >= oldest.age(),
        anyhow!("the matrix pins the platform {pinned}, and {why}")
            .hint("set `project.glibc`, build in an older toolchain, or raise `project.wheel.platform`")
    );
    Ok(pinned)
}

pub fn retag(wheel_file: &str, name: &WheelName) -> String {
    let is_ours =
        |line: &str| ["tag:", "root-is-purelib:"].iter().any(|key| line.to_lowercase().starts_with(key));
    let kept = wheel_file.lines().filter(|line| !line.is_empty() && !is_ours(line)).map(str::to_owned);
    let tags = name.tags().into_iter().map(|tag| format!("Tag: {tag}"));
    join(kept.chain(["Root-Is-Purelib: false".to_owned()]).chain(tags), "\n") + "\n"
}
