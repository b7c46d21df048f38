//! The builds of a plan: one for each target and GPU family and, under pep517, for each PyTorch and Python too.

use std::path::PathBuf;

use hipwheel_formats::python::{PythonVersion, TorchVersion, WheelName};
use hipwheel_formats::rocm::{Architecture, Backend};
use hipwheel_support::places::Places;
use serde::Serialize;

use super::{FAMILY_PREFIX, Target, Values};
use crate::matrix::{
    AuditSettings, Download, Driver, Matrix, Pattern, Per, Size, Subfolder, Variables, WheelSettings,
};

/// All of the matrix that one build may read. Its key holds the hash of this value, so no setting can be left out.
/// For that reason, nothing in it may be skipped when it is serialised.
#[derive(Debug, Clone, Serialize)]
pub struct BuildSpec {
    /// This names its folders and its log: `linux-rocm-7.2.4`, or `linux-rocm-7.2.4+torch2.12+py3.13`.
    pub id: String,
    pub target: Target,
    pub package: String,
    /// This is the folder with pyproject.toml.
    pub project: Subfolder,
    pub downloads: Vec<Download>,
    pub build_type: Option<String>,
    pub pass_env: Vec<String>,
    /// These are the requirements that the matrix adds to the wheel's own.
    pub requires: Vec<String>,
    pub audit: AuditSettings,
    /// This is the folder that gets its artifact, as seen from the matrix's folder.
    pub output: PathBuf,
    pub recipe: Recipe,
}

#[derive(Debug, Clone, Serialize)]
pub enum Recipe {
    CMake(CMakeRecipe),
    Pep517(Pep517Recipe),
}

/// hipwheel runs CMake and Ninja, and collects the libraries.
#[derive(Debug, Clone, Serialize)]
pub struct CMakeRecipe {
    /// This is the folder with CMakeLists.txt.
    pub source: Subfolder,
    /// With none, Ninja builds its default targets.
    pub targets: Vec<String>,
    pub libraries: Vec<Pattern>,
}

/// The project's own PEP 517 backend makes a wheel.
#[derive(Debug, Clone, Serialize)]
pub struct Pep517Recipe {
    pub variant: Variant,
    pub env: Variables,
    pub config_settings: Variables,
    /// This is set where other builds add their libraries to the wheel.
    pub base: Option<BaseWheel>,
}

/// What the build of a base wheel knows of the wheel that it is for.
#[derive(Debug, Clone, Serialize)]
pub struct BaseWheel {
    /// The backend runs as the caller would run it: on this machine, with all the caller's variables and no SDK.
    pub as_caller: bool,
    /// Any device code that it compiles must serve these.
    pub gpus: Vec<Architecture>,
    /// These are the names of the libraries that the other builds add.
    pub libraries: Vec<String>,
}

impl BuildSpec {
    /// Gives the build of `target`, or of one of its families, at one point on the axes.
    pub(super) fn of_target(matrix: &Matrix, target: &Target, variant: &Variant) -> Self {
        let (project, wheel) = (&matrix.project, matrix.listing(target).wheel);
        if project.driver == Driver::Pep517 {
            let id = variant.id(&target.id());
            let output = here().output(target.os).join(&id);
            return Self::new(matrix, id, target, &wheel, output, pep517(&wheel, variant, None));
        }
        // Targets with wheels of their own may use the same names, so each has a folder. So has each family.
        let mut output = here().output(target.os);
        if wheel.per == Some(Per::Target) && target.backend() != Backend::Cpu {
            output.push(&target.name);
        }
        output.extend(target.family.iter().map(|family| format!("{FAMILY_PREFIX}{family}")));
        let recipe = Recipe::CMake(CMakeRecipe {
            source: project.cmake_source.clone(),
            targets: project.cmake_targets.to_vec(),
            libraries: project.libraries.for_backend(target.backend()).to_vec(),
        });
        Self::new(matrix, target.id(), target, &wheel, output, recipe)
    }

    /// Gives the build of the base wheel for the wheel called `name`, with the options of `maker`.
    pub(super) fn of_base_wheel(
        matrix: &Matrix,
        name: &str,
        maker: &Target,
        wheel: &WheelSettings,
        variant: &Variant,
        base: BaseWheel,
    ) -> Self {
        let (id, as_caller) = (format!("{name}+base"), base.as_caller);
        let output = here().target(&id).join("artifact");
        let spec = Self::new(matrix, id, maker, wheel, output, pep517(wheel, variant, Some(base)));
        Self { build_type: spec.build_type.filter(|_| !as_caller), ..spec }
    }

    fn new(
        matrix: &Matrix,
        id: String,
        target: &Target,
        wheel: &WheelSettings,
        output: PathBuf,
        recipe: Recipe,
    ) -> Self {
        let project = &matrix.project;
        Self {
            id,
            target: target.clone(),
            package: project.package.clone(),
            project: project.wheel.source.clone(),
            downloads: project.downloads.clone(),
            build_type: project.build_type.clone(),
            pass_env: project.pass_env.to_vec(),
            requires: wheel.requires.as_deref().unwrap_or_default().to_vec(),
            audit: matrix.audit.clone(),
            output,
            recipe,
        }
    }

    /// Gives the build type of the project's own CMake. Without one, a backend keeps the project's default.
    pub fn chosen_build_type(&self) -> Option<&str> {
        self.build_type.as_deref().or(self.pep517().is_none().then_some("Release"))
    }

    pub fn pep517(&self) -> Option<&Pep517Recipe> {
        match &self.recipe {
            Recipe::CMake(_) => None,
            Recipe::Pep517(recipe) => Some(recipe),
        }
    }

    pub fn base_wheel(&self) -> Option<&BaseWheel> {
        self.pep517()?.base.as_ref()
    }

    /// Tells whether a backend may compile against Python's headers, and so makes a wheel for its own Python.
    pub fn backend_compiles(&self) -> bool {
        self.pep517().is_some_and(|recipe| recipe.base.is_none() || recipe.variant.python.is_some())
    }

    pub fn runs_as_caller(&self) -> bool {
        self.base_wheel().is_some_and(|base| base.as_caller)
    }

    /// Tells whether a step or a value of the build names `{prefix}`.
    pub fn uses_prefix(&self) -> bool {
        let Target { before_build, hip_flags, cmake, env, .. } = &self.target;
        let of_backend =
            self.pep517().into_iter().flat_map(|it| it.env.values().chain(it.config_settings.values()));
        let mut texts =
            before_build.iter().chain(hip_flags).chain(cmake.values()).chain(env.values()).chain(of_backend);
        texts.any(|text| super::placeholders::mentions(text, "prefix"))
    }

    pub fn variant(&self) -> Variant {
        self.pep517().map(|recipe| recipe.variant.clone()).unwrap_or_default()
    }

    /// Tells the build of a base wheel what only the other builds could: its placeholders and their libraries.
    pub fn completed(mut self, values: &Values, libraries: Vec<String>) -> Self {
        if let Recipe::Pep517(Pep517Recipe { env, config_settings, base: Some(base), .. }) = &mut self.recipe
        {
            for text in env.values_mut().chain(config_settings.values_mut()) {
                *text = values.expand(text);
            }
            base.libraries = libraries;
        }
        self
    }

    /// Tells whether the two differ at most in their Python.
    pub fn is_sibling_of(&self, other: &Self) -> bool {
        self.target.id() == other.target.id() && self.variant().torch == other.variant().torch
    }

    /// Tells whether a sibling's wheel installs on this build's Python.
    pub fn is_served_by(&self, wheel: &WheelName) -> bool {
        self.variant().python.is_some_and(|python| wheel.installs_on(python))
    }
}

/// Gives paths that start at the matrix's folder, so that moving a checkout changes no key.
fn here() -> Places {
    Places { root: PathBuf::new() }
}

fn pep517(wheel: &WheelSettings, variant: &Variant, base: Option<BaseWheel>) -> Recipe {
    let (env, config_settings) = (wheel.env.clone(), wheel.config_settings.clone());
    Recipe::Pep517(Pep517Recipe { variant: variant.clone(), env, config_settings, base })
}

/// One point on the axes `python` and `torch`.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Variant {
    /// `None` is the toolchain's own.
    pub python: Option<PythonVersion>,
    pub torch: Option<Torch>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Torch {
    pub version: TorchVersion,
    /// `None` is pip's usual index. The URL may hold a password.
    pub index: Option<String>,
    /// This is the least room that it takes, where that is known.
    pub disk: Option<Size>,
}

impl Variant {
    /// Gives every pair. For each PyTorch the oldest Python comes first, since its wheel may serve the later ones.
    pub(super) fn all(pythons: &[PythonVersion], torches: &[Torch]) -> Vec<Self> {
        fn or_none<T: Clone>(values: &[T]) -> Vec<Option<T>> {
            if values.is_empty() { vec![None] } else { values.iter().cloned().map(Some).collect() }
        }
        let mut all = Vec::new();
        for torch in or_none(torches) {
            all.extend(or_none(pythons).into_iter().map(|python| Self { python, torch: torch.clone() }));
        }
        all
    }

    /// Gives `name`, followed by what tells this variant from the others. No target's name holds a plus.
    pub(super) fn id(&self, name: &str) -> String {
        let torch = self.torch.as_ref().map(|torch| format!("+torch{}", torch.version));
        let python = self.python.map(|python| format!("+py{python}"));
        format!("{name}{}{}", torch.unwrap_or_default(), python.unwrap_or_default())
    }

    pub fn torch_version(&self) -> Option<&TorchVersion> {
        self.torch.as_ref().map(|torch| &torch.version)
    }
}

pub fn builds(matrix: &Matrix, targets: &[Target]) -> Vec<BuildSpec> {
    let mut builds = Vec::new();
    for target in targets {
        let listing = matrix.listing(target);
        let variants = match matrix.project.driver {
            Driver::CMake => vec![Variant::default()],
            Driver::Pep517 => Variant::all(&listing.python, &listing.torch),
        };
        builds.extend(variants.iter().map(|variant| BuildSpec::of_target(matrix, target, variant)));
    }
    builds
}
