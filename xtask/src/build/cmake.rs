//! The CMake and Ninja commands of one target.

use std::collections::HashSet;
use std::path::Path;

use super::workspace::Workspace;
use crate::compile::{HipWiring, Wired};
use crate::engine::{Environment, Job};
use crate::matrix::{Project, Variables};
use crate::plan::{Target, expand};
use crate::rocm::Backend;
use crate::support::files::slashed;
use crate::support::text::join;
use crate::toolchain::Sdk;

/// One target's configure and build commands.
pub struct CMake<'a> {
    pub(super) environment: &'a Environment,
    pub(super) project: &'a Project,
    pub(super) source: String,
    pub(super) build: String,
    pub definitions: Variables,
    /// The names in `definitions` that the matrix gave.
    from_matrix: Vec<String>,
    pub variables: Variables,
    pub hip: Option<HipWiring>,
}

impl<'a> CMake<'a> {
    pub fn new(
        environment: &'a Environment,
        project: &'a Project,
        target: &Target,
        sdk: &Sdk,
        workspace: &Workspace,
    ) -> Self {
        let (source, build) = (environment.path(&workspace.source), environment.path(&workspace.build));
        let architectures = join(&target.architectures, ";");
        let values = [
            ("backend", Some(target.backend.to_string())),
            ("source", Some(source.clone())),
            ("architectures", Some(architectures.clone()).filter(|list| !list.is_empty())),
            ("rocm", target.rocm.map(|rocm| rocm.to_string())),
            ("hip", sdk.hip.as_ref().map(|hip| hip.version.to_string())),
            ("sdk", sdk.hip.as_ref().map(|hip| hip.root.clone())),
        ];
        let known: Vec<(&str, String)> =
            values.iter().filter_map(|(name, value)| Some((*name, value.clone()?))).collect();
        // A value that needs what this target lacks, such as a CPU target's architectures, is not for it.
        let applies = |text: &str| {
            values.iter().all(|(name, value)| value.is_some() || !text.contains(&format!("{{{name}}}")))
        };
        let expanded = |typed: &Variables| -> Variables {
            typed
                .iter()
                .filter(|(_, text)| applies(text))
                .map(|(name, text)| (name.clone(), expand(text, &known)))
                .collect()
        };

        // Libraries end up side by side in a wheel, and must not point back to the machine that built them.
        let mut own = vec![
            ("CMAKE_BUILD_TYPE", project.build_type.as_str()),
            ("CMAKE_BUILD_WITH_INSTALL_RPATH", "ON"),
            ("CMAKE_INSTALL_RPATH", "$ORIGIN"),
        ];
        let c_compiler = sdk.hip.as_ref().map(|hip| hip.clang.replace("clang++.exe", "clang.exe"));
        if let (true, Some(hip), Some(c_compiler)) = (cfg!(windows), &sdk.hip, &c_compiler) {
            // There CMake refuses to mix clang++ as the HIP compiler with cl or clang-cl for C and C++.
            own.extend([("CMAKE_C_COMPILER", c_compiler.as_str()), ("CMAKE_CXX_COMPILER", &hip.clang)]);
        }
        if let Some(hip) = &sdk.hip {
            own.extend([
                ("CMAKE_HIP_COMPILER", hip.clang.as_str()),
                ("CMAKE_HIP_COMPILER_ROCM_ROOT", &hip.root),
                // Telling which compiler this is needs none of HIP's headers, and reading them is half of a
                // configure. CMake goes on to its own flags where these fail.
                ("CMAKE_HIP_COMPILER_ID_TEST_FLAGS_FIRST", "-v -nogpuinc"),
            ]);
            own.extend(
                ["CMAKE_HIP_ARCHITECTURES", "AMDGPU_TARGETS", "GPU_TARGETS"]
                    .map(|name| (name, architectures.as_str())),
            );
            if hip.root != "/usr" {
                own.push(("CMAKE_SYSTEM_PREFIX_PATH", &hip.root));
            }
        } else if target.backend == Backend::Cuda && !architectures.is_empty() {
            own.push(("CMAKE_CUDA_ARCHITECTURES", &architectures));
        }
        let typed = expanded(&target.cmake);
        let mut cmake = Self {
            environment,
            project,
            from_matrix: typed.keys().cloned().collect(),
            definitions: own
                .into_iter()
                .map(|(name, value)| (name.to_owned(), value.to_owned()))
                .chain(typed)
                .collect(),
            variables: expanded(&target.env),
            hip: None,
            source,
            build,
        };
        cmake.hip = sdk.hip.as_ref().map(|hip| HipWiring {
            clang: hip.clang.clone(),
            root: hip.root.clone(),
            gpus: target.gpus().map(ToString::to_string).collect(),
            flags: target.hip_flags.iter().map(|flag| expand(flag, &known)).collect(),
        });
        if let Some(hip) = cmake.hip.clone() {
            cmake.add_flags("HIP", hip.flags);
        }
        if cfg!(windows) {
            // Microsoft's linker and LLVM's both read this, and then write a hash in place of the time.
            cmake.variable("_LINK_".to_owned()).push_str(" /Brepro");
        }
        if environment.is_host() && cfg!(unix) {
            // A container has no view of the user's repository either.
            let above = workspace.copy.parent().map(|folder| environment.path(folder)).unwrap_or_default();
            cmake.variables.insert("GIT_CEILING_DIRECTORIES".to_owned(), above);
        }
        cmake
    }

    /// Puts the launcher in front of each compiler command, unless the matrix names one of its own.
    pub fn launch_with(&mut self, wired: &Wired) {
        for language in ["C", "CXX", "HIP"].into_iter().filter(|_| !wired.launcher.is_empty()) {
            let launcher = wired.launcher.join(";");
            self.definitions.entry(format!("CMAKE_{language}_COMPILER_LAUNCHER")).or_insert(launcher);
            self.add_flags(language, wired.flags.clone());
        }
        if let Some(shims) = &wired.shims {
            self.definitions.entry("CMAKE_IGNORE_PATH".to_owned()).or_insert(shims.clone());
        }
        wired.apply(&mut self.variables);
    }

    /// Through the variable that CMake adds to its defaults, unless the matrix has replaced those.
    pub fn add_flags(&mut self, language: &str, flags: impl IntoIterator<Item = String>) {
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

    /// A variable to add to. It starts as the matrix sets it, or lets it through.
    fn variable(&mut self, name: String) -> &mut String {
        let passed = std::env::var(&name).ok().filter(|_| self.project.pass_env.contains(&name));
        self.variables.entry(name).or_insert(passed.unwrap_or_default())
    }

    /// Any command, in the build folder and with the build's variables.
    pub fn job<S: AsRef<str>>(&self, arguments: impl IntoIterator<Item = S>) -> Job {
        let passed = self.project.pass_env.iter().map(String::as_str).chain(["SOURCE_DATE_EPOCH"]);
        Job::new(arguments).within(&self.build).passing(passed).with(&self.variables)
    }

    pub fn configure(&self) -> Job {
        let definitions = self.definitions.iter().map(|(name, value)| format!("-D{name}={value}"));
        let source = slashed(&self.project.cmake_source.under(Path::new(&self.source)));
        self.job(["cmake", "-G", "Ninja", "-S", &source, "-B", &self.build]).args(definitions)
    }

    pub fn compile(&self, jobs: usize, goals: &[String]) -> Job {
        self.job(["ninja", "-j", &jobs.to_string(), "--"]).args(goals)
    }

    /// The matrix's options among those that a first configure says it never read.
    pub fn unread_options(&self, output: &str) -> Vec<&str> {
        let (_, after) = output.split_once("Manually-specified variables were not used").unwrap_or_default();
        let listed = after.lines().skip(1).take_while(|line| line.is_empty() || line.starts_with(' '));
        let unread: HashSet<&str> = listed.map(str::trim).collect();
        let is_unread = |name: &&str| unread.contains(name.split(':').next().unwrap_or(name));
        self.from_matrix.iter().map(String::as_str).filter(is_unread).collect()
    }
}
