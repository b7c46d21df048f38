//! What both drivers give a build: the placeholders, the GPUs, the flags and the launcher.

use std::collections::HashSet;

use anyhow::Result;
use hipwheel_compile::{HipWiring, Wired, Wiring};
use hipwheel_formats::rocm::Backend;
use hipwheel_plan::matrix::Variables;
use hipwheel_plan::plan::{BuildSpec, Target, Values};
use hipwheel_support::text::join;
use hipwheel_toolchain::engine::{Environment, Job};
use hipwheel_toolchain::toolchain::{Hip, OpenToolchain};

use super::cmake_options::CMakeOptions;
use super::prebuilt;
use super::python::BuildPython;
use super::runner::Build;
use crate::source::GIT_LOCATING;

pub(crate) const CMAKE_GPU_LISTS: [&str; 3] = ["CMAKE_HIP_ARCHITECTURES", "AMDGPU_TARGETS", "GPU_TARGETS"];
/// These are the variables that projects read their GPUs from, each with its separator. Those with a comma go into a
/// single `--offload-arch`.
pub const GPU_VARIABLES: [(&str, &str); 6] = [
    ("PYTORCH_ROCM_ARCH", ";"),
    ("GPU_ARCHS", ";"),
    ("GPU_TARGETS", ";"),
    ("AMDGPU_TARGETS", ";"),
    ("HIP_ARCHITECTURES", ","),
    ("AMDGPU_TARGET", ","),
];

/// Its paths are those that the environment sees.
#[derive(Clone)]
pub struct Context<'a> {
    owner: &'a Build<'a>,
    pub environment: &'a Environment,
    pub opened: &'a OpenToolchain,
    /// These are the caller's variables that the build sees.
    passed: Vec<String>,
    pub source: String,
    pub build: String,
    pub values: Values,
    /// These are for CMake, whoever runs it.
    pub definitions: Variables,
    /// These are the names in `definitions` that the matrix gave.
    pub from_matrix: Vec<String>,
    pub variables: Variables,
    pub wired: Wired,
    /// They serve any CMake that hipwheel does not run itself.
    pub cmake_options: CMakeOptions,
}

impl<'a> Context<'a> {
    pub fn new(build: &'a Build<'a>, opened: &'a OpenToolchain) -> Result<Self> {
        let (OpenToolchain { environment, sdk }, Build { spec, workspace, .. }) = (opened, build);
        let (target, variant, passed) = (&spec.target, spec.variant(), passed_names(spec));
        let source = environment.path(&workspace.source);
        let prefix = workspace.build.join(crate::repair::PREFIX);
        let python = build.python.as_ref().map(|python| python.interpreter.version);
        let values = (target.values())
            .with("prefix", Some(environment.path(&prefix)))
            .with("source", Some(source.clone()))
            .with("gpus", target.values().get("architectures").map(|list| list.replace(';', ",")))
            .with("hip", sdk.hip.as_ref().map(|hip| hip.version.to_string()))
            .with("sdk", sdk.hip.as_ref().map(|hip| hip.root.clone()))
            .with("python", python.map(|python| python.to_string()))
            .with("torch", variant.torch_version().map(ToString::to_string));
        let hip = sdk.hip.as_ref().map(|hip| HipWiring {
            clang: hip.clang.clone(),
            root: hip.root.clone(),
            gpus: target.gpus().map(ToString::to_string).collect(),
            flags: target.hip_flags.iter().map(|flag| values.expand(flag)).collect(),
        });
        let hip_flags = hip.as_ref().map(|hip| hip.flags.clone());
        let wiring = Wiring {
            source: &workspace.source,
            build: &workspace.build,
            folder: &workspace.launcher,
            roots: build.python.as_ref().map(BuildPython::roots).unwrap_or_default(),
            hip,
        };
        let typed = values.fill_all(&target.cmake);
        let mut own = own_variables(target, sdk.hip.as_ref());
        own.retain(|name, _| !passed.contains(name));
        for typed in [&target.env].into_iter().chain(spec.pep517().map(|recipe| &recipe.env)) {
            own.extend(values.fill_all(typed));
        }
        let mut context = Self {
            owner: build,
            cmake_options: CMakeOptions::default(),
            environment,
            opened,
            passed,
            source,
            build: environment.path(&workspace.build),
            from_matrix: typed.keys().cloned().collect(),
            definitions: own_definitions(target, sdk.hip.as_ref()).into_iter().chain(typed).collect(),
            variables: own,
            values,
            wired: build.run.session.wire(environment, &wiring)?,
        };
        hip_flags.into_iter().for_each(|flags| context.add_flags("HIP", flags));
        build.prepared.sysroot.iter().for_each(|sysroot| sysroot.lead(&mut context.variables));
        if let Some(shims) = &context.wired.shims {
            context.definitions.entry("CMAKE_IGNORE_PATH".to_owned()).or_insert(shims.clone());
        }
        if cfg!(windows) {
            // Microsoft's linker and LLVM's both read this, and then write a hash in place of the time.
            context.variable("_LINK_".to_owned()).push_str(" /Brepro");
        }
        if environment.is_host() {
            // A container has no view of the user's repository either.
            context
                .variables
                .insert("GIT_CEILING_DIRECTORIES".to_owned(), environment.path(&workspace.folder));
        }
        if spec.uses_prefix() {
            fs_err::create_dir_all(&prefix)?;
            context.search(&environment.path(&prefix));
        }
        // CMake's own downloads read this, and pass it on to those of FetchContent and ExternalProject.
        if let Some(file) = build.downloads.certificates(environment) {
            context.definitions.entry("CMAKE_TLS_CAINFO".to_owned()).or_insert(file);
        }
        if build.python.is_some() {
            fs_err::create_dir_all(workspace.build.join("tmp"))?;
            context.cmake_options = CMakeOptions::write(&context, build)?;
        }
        Ok(context)
    }

    /// Has the compilers, CMake, the linker and the loader look in `prefix` first.
    fn search(&mut self, prefix: &str) {
        let (libraries, separator) = (&["/lib", "/lib64"][..], if cfg!(windows) { ";" } else { ":" });
        let mut paths = vec![
            ("CMAKE_PREFIX_PATH", &[""][..]),
            ("PKG_CONFIG_PATH", &["/lib/pkgconfig", "/lib64/pkgconfig"]),
        ];
        paths.extend(match cfg!(windows) {
            true => [("INCLUDE", &["/include"][..]), ("LIB", libraries), ("PATH", &["/bin"])].to_vec(),
            false => [
                ("CPATH", &["/include"][..]),
                ("LIBRARY_PATH", libraries),
                ("LD_LIBRARY_PATH", libraries),
                ("PATH", &["/bin"]),
            ]
            .to_vec(),
        });
        for (name, folders) in paths {
            let rest = self.value_of(name).or_else(|| self.environment.variable(name));
            let all = folders.iter().map(|folder| format!("{prefix}{folder}")).chain(rest);
            self.variables.insert(name.to_owned(), join(all, separator));
        }
    }

    /// Adds the flags through the variable that CMake adds to its defaults, unless the matrix has replaced those.
    pub(crate) fn add_flags(&mut self, language: &str, flags: impl IntoIterator<Item = String>) {
        let definition = format!("CMAKE_{language}_FLAGS");
        let value = match self.definitions.contains_key(&definition) {
            true => self.definitions.entry(definition).or_default(),
            false => self.variable(format!("{language}FLAGS")),
        };
        for flag in flags {
            // Double quotes are the ones that CMake, sh and cmd all read.
            let plain = flag.chars().all(|c| c.is_alphanumeric() || "-_=+/.,:@".contains(c));
            let escaped: String = flag
                .chars()
                .flat_map(|c| ("\"\\$`".contains(c) && cfg!(unix)).then_some('\\').into_iter().chain([c]))
                .collect();
            *value = format!("{value} {}", if plain { flag } else { format!("\"{escaped}\"") })
                .trim_start()
                .to_owned();
        }
    }

    /// Gives a variable as the matrix sets it, or lets it through.
    pub(crate) fn value_of(&self, name: &str) -> Option<String> {
        let passed = || std::env::var(name).ok().filter(|_| self.passed.iter().any(|it| it == name));
        self.variables.get(name).cloned().or_else(passed)
    }

    /// Gives a variable to add to.
    fn variable(&mut self, name: String) -> &mut String {
        let value = self.value_of(&name).unwrap_or_default();
        self.variables.entry(name).or_insert(value)
    }

    /// Gives the job from which the installer of Python packages takes its folder and its variables.
    pub fn installer(&self) -> Job {
        let job =
            Job::default().passing(&self.passed).with(&self.environment.variables).with(&self.variables);
        let (project, workspace) = (self.owner.project(), &self.owner.workspace);
        job.within(self.environment.path(if project.is_dir() { &project } else { &workspace.source }))
    }

    /// Gives any command, in the build folder and with the build's variables.
    pub fn job<S: AsRef<str>>(&self, arguments: impl IntoIterator<Item = S>) -> Job {
        let mut job = Job::new(arguments).within(&self.build).passing(&self.passed).with(&self.variables);
        self.wired.apply(&mut job.variables);
        self.owner.python.iter().for_each(|python| python.activate(self.environment, &mut job));
        self.owner.downloads.trust(self.environment, job)
    }

    /// Gives the variables for the project's own code: a step or a backend. It may download, and run CMake.
    pub(crate) fn project_job(&self) -> Job {
        let mut job = self.owner.downloads.allow(self.environment, self.job([""; 0]));
        self.cmake_options.add_to(&mut job, self.value_of("CMAKE_ARGS"));
        if let Some(shim) =
            self.wired.variables.get("HIP_CLANG_PATH").filter(|_| self.value_of("HIPCXX").is_none())
        {
            // A script that runs this compiler itself then gets the GPUs, the flags and the cache too.
            job.variables.insert("HIPCXX".to_owned(), format!("{shim}/clang++"));
        }
        prebuilt::note_compiles(self.owner, self.environment, &mut job);
        // With a fixed seed, a set of file names in setup.py has the same order each time.
        for (name, value) in [("TMPDIR", format!("{}/tmp", self.build)), ("PYTHONHASHSEED", "0".to_owned())] {
            job.variables.entry(name.to_owned()).or_insert(value);
        }
        job
    }

    /// Gives the matrix's options among those that CMake says it never read.
    pub(crate) fn unread_options(&self, output: &str) -> Vec<&str> {
        let (_, after) = output.split_once("Manually-specified variables were not used").unwrap_or_default();
        let listed = after.lines().skip(1).take_while(|line| line.is_empty() || line.starts_with(' '));
        let unread: HashSet<&str> = listed.map(str::trim).collect();
        let is_unread = |name: &&str| unread.contains(name.split(':').next().unwrap_or(name));
        // A CMake that `before-build` ran may have read it.
        let has_steps = !self.owner.spec.target.before_build.is_empty();
        self.from_matrix.iter().map(String::as_str).filter(|name| !has_steps && is_unread(name)).collect()
    }
}

/// Gives the names of the caller's variables that a build sees.
pub(crate) fn passed_names(spec: &BuildSpec) -> Vec<String> {
    /// A shell sets these for its own use. They would make every call look like a new one.
    const OF_THE_SHELL: [&str; 4] = ["_", "OLDPWD", "PWD", "SHLVL"];
    let mut names = [&spec.pass_env[..], &["SOURCE_DATE_EPOCH".to_owned()]].concat();
    if spec.runs_as_caller() {
        names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).collect();
        names.retain(|name| !OF_THE_SHELL.contains(&name.as_str()) && !GIT_LOCATING.contains(&name.as_str()));
        names.sort();
    }
    names.retain(|name| std::env::var_os(name).is_some());
    names
}

fn owned<'a>(pairs: impl IntoIterator<Item = (&'a str, String)>) -> Variables {
    pairs.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

fn own_variables(target: &Target, hip: Option<&Hip>) -> Variables {
    let list = |separator| join(target.architectures(), separator);
    match (hip, target.backend()) {
        (Some(hip), _) => {
            let lists = GPU_VARIABLES.map(|(name, separator)| (name, list(separator)));
            // A backend would choose Visual Studio's generator, with which CMake refuses HIP.
            let generator = cfg!(windows).then(|| ("CMAKE_GENERATOR", "Ninja".to_owned()));
            owned(lists.into_iter().chain([("ROCM_HOME", hip.root.clone())]).chain(generator))
        }
        (None, Backend::Cuda) if !target.architectures().is_empty() => {
            // PyTorch writes 90a as 9.0a.
            let dotted = |id: String| {
                let (major, minor) = id.split_at(id.rfind(|c: char| c.is_ascii_digit()).unwrap_or(0));
                format!("{major}.{}", minor.split('-').next().unwrap_or(minor))
            };
            let torch = join(target.architectures().iter().map(|it| dotted(it.to_string())), ";");
            owned([("CUDAARCHS", list(";")), ("TORCH_CUDA_ARCH_LIST", torch)])
        }
        (None, _) => Variables::new(),
    }
}

fn own_definitions(target: &Target, hip: Option<&Hip>) -> Variables {
    let list = join(target.architectures(), ";");
    let Some(hip) = hip else {
        let is_cuda = target.backend() == Backend::Cuda && !list.is_empty();
        return owned(is_cuda.then_some(("CMAKE_CUDA_ARCHITECTURES", list)));
    };
    let mut own = vec![
        ("CMAKE_HIP_COMPILER", hip.clang.clone()),
        ("CMAKE_HIP_COMPILER_ROCM_ROOT", hip.root.clone()),
        // Telling which compiler this is needs none of HIP's headers, and reading them is half of a
        // configure. CMake goes on to its own flags where these fail.
        ("CMAKE_HIP_COMPILER_ID_TEST_FLAGS_FIRST", "-v -nogpuinc".to_owned()),
        // Left undefined, it makes pybind11 turn on g++'s link-time optimisation. clang links a target that has
        // HIP files, and would leave out such objects with only a warning.
        ("CMAKE_INTERPROCEDURAL_OPTIMIZATION", "OFF".to_owned()),
    ];
    own.extend(CMAKE_GPU_LISTS.map(|name| (name, list.clone())));
    if hip.root != "/usr" {
        own.push(("CMAKE_SYSTEM_PREFIX_PATH", hip.root.clone()));
    }
    if cfg!(windows) {
        // There CMake refuses to mix clang++ as the HIP compiler with cl or clang-cl for C and C++.
        let c_compiler = hip.clang.replace("clang++.exe", "clang.exe");
        own.extend([("CMAKE_C_COMPILER", c_compiler), ("CMAKE_CXX_COMPILER", hip.clang.clone())]);
    }
    owned(own)
}
