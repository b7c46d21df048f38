//! The wheels of a plan: which targets go into each, for which Python and PyTorch, and under which name.

use std::collections::BTreeSet;

use hipwheel_formats::python::WheelName;
use hipwheel_formats::rocm::suffix::rocm_digits;
use hipwheel_formats::rocm::{Architecture, Backend, HipVersion, Os};
use hipwheel_support::error::{Fault, Hint};
use hipwheel_support::text::join;

use super::placeholders::{Values, mentions};
use super::{BaseWheel, BuildSpec, Plan, Target, Torch, Variant, families};
use crate::matrix::{Driver, Per, Project, WheelSettings};

#[derive(Debug, Clone)]
pub struct WheelPlan {
    /// This is a name such as `linux`, or `linux-rocm-7.2.4+py3.13`. Under pep517 it is also the id of its build.
    pub id: String,
    pub os: Os,
    /// These are the targets whose libraries it holds. In one target's own wheel, that target comes first.
    pub targets: Vec<Target>,
    pub per: Per,
    pub variant: Variant,
    /// Under `torch-abi: stable`, these are the versions of PyTorch that it is tested with.
    pub tested_torch: Vec<Torch>,
    /// These are the project's settings, with those of the wheel's own target on top.
    pub settings: WheelSettings,
    /// This is the build in which the project's backend makes the wheel.
    pub base: BuildSpec,
    /// These are the builds whose libraries are added to that wheel.
    pub adds: Vec<BuildSpec>,
}

impl WheelPlan {
    /// Gives the target that the wheel is made for, unless it is a whole platform's.
    pub fn owner(&self) -> Option<&Target> {
        self.targets.first().filter(|_| self.per == Per::Target)
    }

    pub fn family(&self) -> Option<&String> {
        self.targets.iter().find_map(|target| target.family.as_ref())
    }

    /// Gives the GPUs of all its targets, each once.
    pub fn architectures(&self) -> Vec<Architecture> {
        gpus_of(&self.targets)
    }

    /// Tells whether a template of its name or its metadata has this placeholder.
    pub fn mentions(&self, placeholder: &str) -> bool {
        self.settings.templates().any(|(_, text)| mentions(text, placeholder))
    }

    /// Tells whether the two differ at most in their Python.
    pub fn is_sibling_of(&self, other: &Self) -> bool {
        let series = |it: &Self| {
            (
                it.os,
                it.owner().map(|owner| owner.name.clone()),
                it.family().cloned(),
                it.variant.torch.clone(),
            )
        };
        series(self) == series(other)
    }

    /// Tells whether a wheel that was made for a sibling serves this plan's Python too.
    pub fn is_served_by(&self, wheel: &WheelName) -> bool {
        self.variant.python.is_none_or(|python| wheel.installs_on(python))
    }

    /// Gives what its templates can hold. Only the SDK can tell `hip`, so the caller takes that from the records.
    pub fn values(&self, hip: Option<HipVersion>) -> Values {
        let of_hip: Vec<&Target> = self.targets.iter().filter(|it| it.backend() == Backend::Hip).collect();
        let only = self.owner().or(of_hip.first().copied().filter(|_| of_hip.len() == 1));
        let architectures = only.map_or_else(|| self.architectures(), |it| it.architectures().to_vec());
        Values::new([
            ("target", only.map(|target| target.name.clone())),
            ("backend", Some(only.map_or(Backend::Hip, |target| target.backend()).to_string())),
            ("rocm", only.and_then(|target| target.rocm()).map(|rocm| rocm.to_string())),
            ("hip", hip.map(|hip| hip.to_string())),
            ("architectures", Some(join(architectures, ";")).filter(|list| !list.is_empty())),
            ("python", self.variant.python.map(|python| python.to_string())),
            ("torch", self.variant.torch_version().map(ToString::to_string)),
            ("family", self.family().cloned()),
        ])
    }

    /// Gives all that can make its file name differ from another's, as far as a plan can know. One toolchain has one
    /// HIP version, so it stands in for `{hip}`.
    fn likeness(&self) -> impl PartialEq + use<> {
        let WheelSettings { name, version, local, env, config_settings, .. } = &self.settings;
        let toolchain = self.owner().filter(|it| it.backend() == Backend::Hip).map(|it| &it.toolchain);
        let values = self.values(None).with("hip", toolchain.map(hipwheel_support::files::fingerprint));
        let filled = |text: &String| values.fill(text);
        // The backend may put these into the name or the version, which it would not do with a list of GPUs.
        let values = values.clone().with("architectures", None);
        let (env, settings) = (values.fill_all(env), values.fill_all(config_settings));
        let name = name.as_ref().and_then(filled).filter(|name| name != "{name}");
        (self.os, name, version.as_ref().and_then(filled), local.as_ref().and_then(filled), env, settings)
    }
}

fn gpus_of(targets: &[Target]) -> Vec<Architecture> {
    let mut seen = BTreeSet::new();
    targets.iter().flat_map(|it| it.architectures()).filter(|it| seen.insert(*it)).cloned().collect()
}

impl Plan {
    /// Gives the wheels that `targets` make. A platform in `further` gets one even if no target is for it.
    pub fn wheels_of(&self, targets: &[Target], further: &[Os]) -> Vec<WheelPlan> {
        // Under cmake a CPU library is the loader's fallback, so it goes into each of its platform's wheels.
        let is_fallback =
            |it: &&Target| self.project().driver == Driver::CMake && it.backend() == Backend::Cpu;
        let is_apart = |it: &&Target| self.listing(it).wheel.per == Some(Per::Target) && !is_fallback(it);
        let mut wheels = Vec::new();
        for os in BTreeSet::from_iter(targets.iter().map(|it| it.os).chain(further.iter().copied())) {
            let of_os = || targets.iter().filter(move |target| target.os == os);
            let shared: Vec<&Target> = of_os().filter(|it| !is_apart(it)).collect();
            if further.contains(&os) || !shared.iter().all(is_fallback) || !of_os().any(|it| is_apart(&it)) {
                wheels.extend(self.series(os, Per::Platform, &shared));
            }
            for target in of_os().filter(is_apart) {
                let held = Vec::from_iter([target].into_iter().chain(of_os().filter(is_fallback)));
                wheels.extend(self.series(os, Per::Target, &held));
            }
        }
        wheels
    }

    /// Gives a wheel of `targets` for each family, PyTorch and Python.
    fn series(&self, os: Os, per: Per, targets: &[&Target]) -> Vec<WheelPlan> {
        let (pythons, torches) = match (per, targets) {
            (_, []) => (BTreeSet::from_iter(self.project().python.to_vec()), Vec::new()),
            (Per::Target, [owner, ..]) => {
                let listing = self.listing(owner);
                (BTreeSet::from_iter(listing.python), listing.torch)
            }
            (Per::Platform, _) => {
                (targets.iter().flat_map(|it| self.listing(it).python).collect(), Vec::new())
            }
        };
        let variants = Variant::all(&Vec::from_iter(pythons), &torches);
        let parts: Vec<Target> = targets.iter().flat_map(|target| self.file.matrix.parts(target)).collect();
        let families = BTreeSet::from_iter(parts.iter().filter_map(|part| part.family.as_ref()));
        let whole = families.is_empty().then_some(None);
        let mut wheels = Vec::new();
        for family in families.into_iter().map(Some).chain(whole) {
            // What has no family, as a CPU library has none, goes into each family's wheel.
            let held = parts.iter().filter(|it| it.family.is_none() || it.family.as_ref() == family);
            let held = Vec::from_iter(held.cloned());
            wheels.extend(variants.iter().map(|variant| self.wheel_of(os, per, &held, variant)));
        }
        wheels
    }

    /// Gives the wheel that holds `targets`. In a target's own wheel, that target comes first.
    pub fn wheel_of(&self, os: Os, per: Per, targets: &[Target], variant: &Variant) -> WheelPlan {
        let (name, settings) = match targets.first().filter(|_| per == Per::Target) {
            Some(owner) => (owner.name.clone(), self.listing(owner).wheel),
            None => (os.to_string().to_lowercase(), self.project().wheel.clone()),
        };
        let id = variant.id(&families::id(&name, targets.iter().find_map(|it| it.family.as_ref())));
        let mut adds = Vec::from_iter(targets.iter().map(|target| self.build_of(target, variant)));
        let base = match adds.iter().position(|build| build.pep517().is_some()) {
            Some(whole) => adds.remove(whole),
            None => {
                // `before-build` may change what the backend packs, and it runs only in a toolchain.
                let with_steps = targets.iter().find(|it| !it.before_build.is_empty()).cloned();
                let maker =
                    settings.toolchain.as_ref().and_then(|name| self.maker(name, targets)).or(with_steps);
                let base =
                    BaseWheel { as_caller: maker.is_none(), gpus: gpus_of(targets), libraries: Vec::new() };
                let requires =
                    targets.first().map_or(&*self.project().build_requires, |it| &it.build_requires);
                let maker = maker.unwrap_or_else(|| Target::host(os, requires.to_vec()));
                BuildSpec::of_base_wheel(&self.file.matrix, &id, &maker, &settings, variant, base)
            }
        };
        let tested_torch = targets.first().map(|it| self.listing(it).tested_torch).unwrap_or_default();
        let (targets, variant) = (targets.to_vec(), variant.clone());
        WheelPlan { id, os, targets, per, variant, tested_torch, settings, base, adds }
    }

    /// Gives the target in whose toolchain the base wheel of `targets` is made. A HIP target that only lends its
    /// toolchain compiles for the wheel's GPUs, not for its own.
    fn maker(&self, name: &str, targets: &[Target]) -> Option<Target> {
        if let Some(own) = targets.iter().find(|it| it.name.eq_ignore_ascii_case(name)) {
            return Some(own.clone());
        }
        let maker = self.target(name)?;
        let gpus = Vec::from_iter(gpus_of(targets).into_iter().filter(|it| it.amd().is_some()));
        let lends = maker.backend() == Backend::Hip && !gpus.is_empty();
        Some(if lends { maker.with_architectures(gpus) } else { maker.clone() })
    }
}

/// Refuses wheels that would replace each other in `dist/`. Siblings do not: their tags differ, or else one
/// file serves them all.
pub(crate) fn check_distinct(wheels: &[WheelPlan]) -> Result<(), Fault> {
    let likenesses: Vec<_> = wheels.iter().map(WheelPlan::likeness).collect();
    for (index, wheel) in wheels.iter().enumerate() {
        let clashes = |(other, likeness): &(&WheelPlan, _)| {
            other.variant.python == wheel.variant.python && *likeness == &likenesses[index]
        };
        if let Some((other, _)) = wheels[..index].iter().zip(&likenesses).find(clashes) {
            let example = match other.variant.torch == wheel.variant.torch {
                _ if other.family() != wheel.family() => "{family}",
                false => "rocm{rocm-minor}.torch{torch}",
                true if wheel
                    .settings
                    .local
                    .iter()
                    .chain(&wheel.settings.name)
                    .any(|it| mentions(it, "hip")) =>
                {
                    "rocm{rocm}"
                }
                true => "rocm{hip}",
            };
            let why = format!("the wheels of {} and {} would have the same file name", other.id, wheel.id);
            return Err(Fault::new(why).hint(format_args!(
                "tell them apart with `wheel.local` or `wheel.name`, such as `local: \"{example}\"`"
            )));
        }
    }
    Ok(())
}

/// Refuses a shared wheel whose templates ask for a value that differs between its targets.
pub(crate) fn check_templates(wheel: &WheelPlan) -> Result<(), Fault> {
    let WheelSettings { env, config_settings, .. } = &wheel.settings;
    // In a toolchain, the backend gets the values of that toolchain's target.
    let for_backend = env.values().chain(config_settings.values()).filter(|_| wheel.base.runs_as_caller());
    let mut templates = wheel.settings.templates().map(|(_, text)| text).chain(for_backend);
    let of_hip: Vec<_> =
        wheel.targets.iter().filter(|it| it.backend() == Backend::Hip).map(|it| &it.name).collect();
    let differs = |text: &&String| ["hip", "rocm", "target"].iter().any(|name| mentions(text, name));
    match templates.find(differs).filter(|_| wheel.per == Per::Platform && of_hip.len() > 1) {
        Some(text) => Err(Fault::new(format!(
            "`{text}` is for one target, and the {} wheel holds {}",
            wheel.os,
            join(of_hip, " and ")
        ))
        .hint("set `wheel.per: target`")),
        None => Ok(()),
    }
}

/// Gives a warning for targets that share a wheel and would make a library of the same name.
pub fn warning(project: &Project, wheel: &WheelPlan) -> Option<String> {
    let of_hip: Vec<_> =
        wheel.targets.iter().filter(|it| it.backend() == Backend::Hip).map(|it| &it.name).collect();
    let is_for_os = |name: &String| name.to_lowercase().ends_with(".dll") == (wheel.os == Os::Windows);
    let names = project.libraries.hip.iter().map(ToString::to_string).filter(is_for_os);
    let is_fixed = |name: &String| {
        !name.contains(['*', '?', '[', '{']) && rocm_digits(name).is_none_or(|digits| digits.is_empty())
    };
    let fixed = names.into_iter().find(is_fixed).filter(|_| of_hip.len() > 1)?;
    let why = format!(
        "{} each make {fixed}, and the {} wheel can hold only one; built one by one, they replace each other's wheel",
        join(of_hip, " and "),
        wheel.os
    );
    Some(
        Fault::new(why)
            .hint("set `wheel.per: target`, with a `wheel.local` such as \"rocm{rocm}\"")
            .explained(),
    )
}
