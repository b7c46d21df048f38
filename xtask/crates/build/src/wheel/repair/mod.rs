//! Makes a finished wheel load on other machines: bundles libraries, sets runpaths, strips and retags.
//! docs/portable.md describes it. A member that needs no change is copied still compressed.

mod contents;
mod links;
mod metadata;
mod wiring;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hipwheel_formats::python::{PlatformTag, WheelName};
use hipwheel_support::text::counted;
use hipwheel_support::{files, interrupt, ui};
use rayon::prelude::*;

use super::write::{Member, Packer};
use crate::repair::{Dependency, Editor, Exempt, Shape, Skip};
use contents::{Contents, Native};
pub use wiring::has_loose_ends;

/// Gives all that one file needs from outside the wheel. It gets the file's path in the wheel, and a copy of it.
pub type Supply<'a> = &'a mut dyn FnMut(&str, &Path, Skip) -> Result<Vec<Dependency>>;

pub struct Repair<'a> {
    pub exempt: Exempt,
    /// Strip, and keep the debug files in a folder under this one.
    pub debug: Option<PathBuf>,
    /// Whether this name of a chain of links has to stay loadable.
    pub keep: &'a dyn Fn(&str) -> bool,
    /// Gives the wheel's tag. It gets the oldest one that the files allow, and the reason for that.
    pub tag: &'a dyn Fn(PlatformTag, &str) -> Result<PlatformTag>,
    pub editor: Editor<'a>,
    /// An empty folder.
    pub scratch: &'a Path,
}

/// The repaired wheel and its debug files, which wait in the scratch folder.
pub struct Repaired {
    pub wheel: PathBuf,
    /// Where they are, and where they belong.
    debug: Option<(PathBuf, PathBuf)>,
}

impl Repaired {
    /// Replaces the debug files of an earlier wheel of this name.
    pub fn keep_debug_files(&self) -> Result<()> {
        self.debug.as_ref().map_or(Ok(()), |(from, to)| move_debug_files(from, to))
    }

    /// The folder in which the debug files wait.
    pub fn debug_files(&self) -> Option<&Path> {
        self.debug.as_ref().map(|(from, _)| from.as_path()).filter(|folder| folder.exists())
    }
}

/// Replaces the folder `to`.
pub fn move_debug_files(from: &Path, to: &Path) -> Result<()> {
    files::remove(to)?;
    let mut count = 0;
    for entry in walkdir::WalkDir::new(from).into_iter().flatten().filter(|it| it.file_type().is_file()) {
        files::publish_copy(to, entry.path(), &to.join(entry.path().strip_prefix(from)?))?;
        count += 1;
    }
    if count > 0 {
        ui::status(
            "Stripped",
            format_args!("{}; the debug data is in {}", counted(count, "file"), to.display()),
        );
    }
    files::remove(from)
}

impl Repair<'_> {
    /// `input` is only read. `None` means that it has no Linux library.
    pub fn run(&self, input: &Path, supply: Supply) -> Result<Option<Repaired>> {
        let mut name = WheelName::of(input)?;
        let mut contents = Contents::unpack(input, self.scratch)?;
        if contents.natives.is_empty() {
            return Ok(None);
        }
        let mut exempt = self.exempt.clone();
        exempt.requires.clone_from(&contents.requires);
        let aliases = links::collapse(&mut contents, self.keep)?;
        wiring::connect(&mut contents.natives, &aliases, &name.distribution, &exempt, supply)?;
        let (oldest, why) = oldest_tag(&contents.natives)?;
        name.platform = (self.tag)(oldest, &why)?.to_string();

        let packer = Packer::new(self.scratch)?;
        let debug = self.debug.as_ref().map(|_| self.scratch.join("debug"));
        contents.natives.sort_by_key(|native| std::cmp::Reverse(native.size));
        let (editor, scratch) = (&self.editor, self.scratch);
        let finish = |(index, native): (usize, &Native)| {
            let work = scratch.join(format!("work-{index}"));
            let changed = rewrite(native, editor, &work, debug.as_deref());
            let changed = changed.with_context(|| native.path.clone())?;
            let member =
                changed.map(|file| packer.file(native.path.clone(), &file, native.executable)).transpose()?;
            files::remove(&work)?;
            Ok(member)
        };
        let changed: Vec<Option<Member>> =
            contents.natives.iter().enumerate().par_bridge().map(finish).collect::<Result<_>>()?;
        let mut members: Vec<Member> = changed.into_iter().flatten().collect();
        members.extend(metadata::rewrite(&mut contents, &members, &name, &packer)?);

        let written: BTreeSet<String> = members.iter().map(|member| member.name.clone()).collect();
        members.extend(contents.copy_except(&written, &packer)?);
        let wheel = self.scratch.join(name.to_string());
        packer.write(members, &contents.dist_info, fs_err::File::create(&wheel)?.file_mut())?;
        interrupt::check()?;
        let kept = self.debug.as_ref().map(|folder| folder.join(name.to_string().trim_end_matches(".whl")));
        Ok(Some(Repaired { wheel, debug: debug.zip(kept) }))
    }
}

/// Gives the file to pack, or `None` where the wheel's own member will do.
fn rewrite(native: &Native, editor: &Editor, work: &Path, debug: Option<&Path>) -> Result<Option<PathBuf>> {
    interrupt::check()?;
    fs_err::create_dir_all(work)?;
    let mut file = native.file.clone();
    // Before patchelf, whose layout objcopy does not understand.
    if let Some(folder) = debug {
        let shape = Shape::of(&file)?;
        if shape.can_be_stripped && !shape.is_delicate {
            let (stripped, data) = (work.join("stripped"), folder.join(format!("{}.debug", native.path)));
            fs_err::create_dir_all(data.parent().expect("it was joined"))?;
            match editor.strip(&file, &stripped, &data)? {
                Ok(()) => file = stripped,
                Err(error) => {
                    ui::warn(format_args!(
                        "{} is not stripped, since that would damage it: {error:#}",
                        native.path
                    ));
                    files::remove(&data)?;
                }
            }
        }
    }
    if !native.edit.is_empty() {
        editor.apply(&native.edit, &file, &work.join("edited"))?;
        file = work.join("edited");
    }
    Ok((file != native.file || native.is_new).then_some(file))
}

fn oldest_tag(natives: &[Native]) -> Result<(PlatformTag, String)> {
    let required = natives.iter().map(|native| {
        let (tag, evidence) = PlatformTag::required_by(&native.linkage)?;
        Ok((tag, format!("{} needs {tag} ({evidence})", native.path)))
    });
    required.collect::<Result<Vec<_>>>()?.into_iter().max_by_key(|(tag, _)| tag.age()).context("no library")
}
