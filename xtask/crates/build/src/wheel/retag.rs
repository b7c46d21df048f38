//! Gives a wheel its Python tags and its platform tag.

use anyhow::{Context, Result, anyhow, ensure};
use hipwheel_formats::python::{PlatformTag, tags};
use hipwheel_formats::rocm::Os;
use hipwheel_plan::matrix::WheelSettings;
use hipwheel_support::error::Hint;
use hipwheel_support::text::join;

use super::Contents;

impl Contents {
    /// Applies `python-tag`, and narrows the tag of a pure wheel that has gained an extension module.
    pub(crate) fn retag_python(&mut self, settings: &WheelSettings) {
        let natives = self.natives.iter().map(|native| (native.name(), &native.linkage));
        let built_with = self.natives.iter().find_map(|native| native.record.as_ref()?.python);
        self.name = tags::final_tags(&self.name, settings.python_tag.as_ref(), natives, built_with);
    }

    /// Chooses the oldest platform that every native file meets, or the `pinned` one if they meet that.
    /// Gives the reason why it can be no older.
    pub fn retag_platform(&mut self, pinned: Option<PlatformTag>) -> Result<String> {
        let mut needs = Vec::new();
        for native in self.natives.iter().filter(|native| native.linkage.format.os() == self.os) {
            let (tag, evidence) =
                PlatformTag::required_by(&native.linkage).with_context(|| native.path.clone())?;
            needs.push((tag, format!("{} needs {tag} ({evidence})", native.path)));
        }
        let newest = needs.into_iter().max_by_key(|(tag, _)| tag.age());
        let (oldest, why) =
            newest.with_context(|| format!("the wheel has no native file for {}", self.os))?;
        let tag = pinned.filter(|it| self.os == Os::Linux && *it != PlatformTag::Windows).unwrap_or(oldest);
        ensure!(
            tag.age() >= oldest.age(),
            anyhow!("the matrix pins the platform {tag}, and {why}")
                .hint("set `project.glibc`, build in an older toolchain, or raise `project.wheel.platform`")
        );
        self.name.platform = tag.to_string();
        Ok(why)
    }

    /// Gives the text of WHEEL, with the tags of the wheel's name.
    pub(super) fn wheel_file(&self) -> Result<String> {
        let text = self.metadata("WHEEL")?;
        let is_ours =
            |line: &str| ["tag:", "root-is-purelib:"].iter().any(|key| line.to_lowercase().starts_with(key));
        let kept = text.lines().filter(|line| !line.is_empty() && !is_ours(line)).map(str::to_owned);
        let tags = self.name.tags().into_iter().map(|tag| format!("Tag: {tag}"));
        Ok(join(kept.chain(["Root-Is-Purelib: false".to_owned()]).chain(tags), "\n") + "\n")
    }
}
