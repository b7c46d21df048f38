//! Makes any Linux toolchain link against an older glibc.
//!
//! conda-forge has that glibc, and a GCC and two OpenMP runtimes that are built for it. Beside them hipwheel makes
//! a small folder, the view, which steers the compilers there. Its `bin/` has `gcc` and `g++`, and its `link/`
//! is searched first for the runtime libraries. Every clang reads its flags from a variable, so they arrive
//! whichever build system runs it.

mod libstdcxx;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use hipwheel_plan::matrix::{Glibc, Variables};
use hipwheel_support::error::Hint;
use hipwheel_support::files::{self, fingerprint, slashed};
use hipwheel_support::text::join;

use super::{Options, conda, store};
use crate::engine::{Environment, INSIDE, Mount};

const TRIPLE: &str = "x86_64-conda-linux-gnu";
/// The C++ headers of a newer GCC do not compile with the clang of ROCm 6.
const GCC: &str = "13.4.0";
const OPENMP: [&str; 2] = ["libgomp=15.2.0", "llvm-openmp=21.1.8"];
/// This is raised whenever a view's contents change.
const LAYOUT: u32 = 7;
/// A toolchain's own headers and libraries, such as HIP's on Debian, stay within reach behind the sysroot's.
const OWN_HEADERS: [&str; 3] = ["/usr/local/include", "/usr/include", "/usr/include/x86_64-linux-gnu"];
const OWN_LIBRARIES: [&str; 4] = ["/usr/local/lib", "/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib"];
/// The C++ library's symbols stay private. The HIP runtime needs a newer glibc, which is not the linker's concern.
const LINKER_FLAGS: [&str; 5] =
    ["--exclude-libs", libstdcxx::WHOLE, "--exclude-libs", libstdcxx::NEWER, "--allow-shlib-undefined"];

#[derive(Debug, Clone)]
pub struct Sysroot {
    pub glibc: Glibc,
    /// This is a digest of all its packages, and of the way they are used.
    pub digest: String,
    /// This path is on the host.
    prefix: PathBuf,
    view: PathBuf,
    /// These are the two paths above, as commands see them.
    inside: Paths,
}

#[derive(Debug, Clone, serde::Serialize)]
struct Paths {
    prefix: String,
    view: String,
}

impl Sysroot {
    /// Fetches the packages and makes the view, unless that is already done.
    pub fn prepare(glibc: Glibc, on_host: bool, log: &Path, options: &Options) -> Result<Self> {
        let specs = [format!("sysroot_linux-64={glibc}"), format!("gxx_impl_linux-64={GCC}")];
        let specs = [&specs[..], &OPENMP.map(str::to_owned)].concat();
        let packages = conda::install(&specs, None, log.to_owned(), options)?;
        let contents = (LAYOUT, &packages.digest);
        let digest = format!("sha256:{}", files::sha256(serde_json::to_vec(&contents)?));

        let name = format!("sysroot-{}", fingerprint(&(&digest, on_host.then_some(&packages.path))));
        let (prefix, view) = (packages.path, conda::folder()?.join(&name));
        let inside = match on_host {
            true => Paths { prefix: slashed(&prefix), view: slashed(&view) },
            false => Paths { prefix: format!("{INSIDE}/sysroot"), view: format!("{INSIDE}/glibc") },
        };
        ensure!(
            inside.view.chars().all(|it| it.is_alphanumeric() || "/._-+@".contains(it)),
            anyhow!("under the host engine, `glibc` needs a plain path, and {} is not one", view.display())
                .hint("set HIPWHEEL_HOME to a folder without spaces or punctuation in its path")
        );
        let sysroot = Self { glibc, digest, prefix, view, inside };
        store::folder(&sysroot.view, "the sysroot", || sysroot.make_view(&sysroot.view))?;
        Ok(sysroot)
    }

    pub fn mounts(&self) -> [Mount; 2] {
        [Mount::read_only(&self.prefix, "sysroot"), Mount::read_only(&self.view, "glibc")]
    }

    /// Gives the folder with the OpenMP runtimes, as commands see it.
    pub fn runtimes(&self) -> String {
        format!("{}/lib", self.inside.view)
    }

    /// Gives the path of the sysroot's `nm`, as commands see it.
    pub fn nm(&self) -> String {
        format!("{}/bin/{TRIPLE}-nm", self.inside.prefix)
    }

    /// Gives what goes in front of each search path.
    fn folders(&self) -> [(&'static str, String); 3] {
        let Paths { view, .. } = &self.inside;
        // `find_library(m)` would give the full path of the toolchain's own.
        let for_cmake = format!("{view}/link:{}", self.inside.libraries());
        [
            ("PATH", format!("{view}/bin")),
            ("LD_LIBRARY_PATH", self.runtimes()),
            ("CMAKE_LIBRARY_PATH", for_cmake),
        ]
    }

    /// Keeps the sysroot first in the search paths that a job sets for itself.
    pub fn lead(&self, variables: &mut Variables) {
        for (name, folders) in self.folders() {
            if let Some(value) = variables.get_mut(name).filter(|value| !value.starts_with(&folders)) {
                *value = format!("{folders}:{value}");
            }
        }
    }

    /// Sets the variables that lead compilers and build systems to the sysroot.
    pub fn activate(&self, environment: &mut Environment) {
        self.folders().into_iter().for_each(|(name, folders)| environment.prepend(name, &[folders]));
        // An image may name a GCC of its own. The target's `env` still wins over these.
        for (name, program) in [("CC", "gcc"), ("CXX", "g++")] {
            if environment
                .variable(name)
                .is_some_and(|chosen| !chosen.contains("clang") && !chosen.contains("hipcc"))
            {
                environment.variables.entry(name.to_owned()).or_insert(program.to_owned());
            }
        }
        environment.variables.insert("CCC_OVERRIDE_OPTIONS".to_owned(), self.inside.clang_edits());
    }

    fn make_view(&self, folder: &Path) -> Result<()> {
        let Paths { prefix, view } = &self.inside;
        let (gcc, libraries) = (self.inside.gcc(), self.inside.libraries());
        let write = |name: &str, text: String| files::write(&folder.join(name), text + "\n");
        let copy = |from: PathBuf, name: &str| files::publish_copy(folder, &from, &folder.join(name));

        libstdcxx::divide(&self.prefix, self.glibc, &files::fresh_folder(folder.join("link"))?)?;
        let cxx = join([libstdcxx::STUB, libstdcxx::NEWER].map(|it| format!("{view}/link/{it}")), " ");
        // Code that was written for a newer glibc expects threads, `dlopen` and clocks in libc itself.
        let parts = join(["pthread", "dl", "rt", "util"].map(|it| format!("{libraries}/lib{it}.so")), " ");
        for (name, inputs) in [
            ("stdc++", format!("{cxx} {libraries}/libpthread.so")),
            // Arithmetic comes from the archive. The unwinder has to be the process's one.
            ("gcc_s", format!("{gcc}/libgcc.a {gcc}/libgcc_s.so.1")),
            ("atomic", format!("{gcc}/libatomic.a")),
            ("c", format!("{libraries}/libc.so AS_NEEDED({parts})")),
        ] {
            write(&format!("link/lib{name}.so"), format!("GROUP({inputs})"))?;
        }
        for (package, library, link) in
            [("libgomp", "libgomp.so.1", "libgomp.so"), ("llvm-openmp", "libomp.so", "libomp.so")]
        {
            copy(self.prefix.join("lib").join(library), &format!("lib/{library}"))?;
            copy(self.prefix.join("lib").join(library), &format!("link/{link}"))?;
            self.describe(package, library, folder)
                .with_context(|| format!("cannot read the licence of {package}"))?;
        }
        copy(self.prefix.join("include/omp.h"), "openmp/omp.h")?;
        // The C++ headers look for this one, and must not find the toolchain's.
        write(
            "include/sys/single_threaded.h",
            "#pragma once\nstatic const char __libc_single_threaded = 0;".into(),
        )?;

        // conda-forge's own specs would give every library a runpath into the prefix.
        write("specs", format!("*link:\n+ {}", LINKER_FLAGS.join(" ")))?;
        let (before, after) = self.inside.flags();
        // conda's Python passes `-B` to a linker of its own, which drops the sysroot. The first `-B` wins.
        let flags = format!(
            "-B{prefix}/{TRIPLE}/bin/ -specs={gcc}/builtin.specs -specs={view}/specs {} \"$@\" {}",
            before.join(" "),
            after.join(" ")
        );
        let compilers = [("cc", "gcc"), ("c++", "g++"), ("gcc", "gcc"), ("g++", "g++")];
        let debians = [("x86_64-linux-gnu-gcc", "gcc"), ("x86_64-linux-gnu-g++", "g++")];
        let compilers =
            compilers.into_iter().chain(debians).map(|(name, program)| (name, program, flags.as_str()));
        // These know the format of this GCC's link-time optimisation.
        let archivers = ["gcc-ar", "gcc-nm", "gcc-ranlib"].map(|name| (name, name, "\"$@\""));
        let scripts = compilers.chain(archivers).map(|(name, program, arguments)| {
            (format!("bin/{name}"), format!("{prefix}/bin/{TRIPLE}-{program} {arguments}"))
        });
        // For the same reason clang gets a `-B`, which leads to the toolchain's own linker.
        for (name, command) in scripts.chain([("linker/ld".to_owned(), "ld \"$@\"".to_owned())]) {
            write(&name, format!("#!/bin/sh\nexec {command}"))?;
            #[cfg(unix)]
            fs_err::set_permissions(folder.join(name), std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
        }
        Ok(())
    }

    /// Makes the view a conda prefix for one library, so that repair finds its package and its licence there.
    fn describe(&self, package: &str, library: &str, folder: &Path) -> Result<()> {
        let entries = fs_err::read_dir(self.prefix.join("conda-meta"))?.flatten();
        let read = |entry: fs_err::DirEntry| serde_json::from_slice(&std::fs::read(entry.path()).ok()?).ok();
        let meta: serde_json::Value = entries
            .filter_map(read)
            .find(|it: &serde_json::Value| it["name"] == package)
            .context("it is not installed")?;
        let installed = meta["files"].as_array().into_iter().flatten().filter_map(|file| file.as_str());
        let installed =
            installed.filter(|it| it.starts_with("share/licenses/")).map(|it| self.prefix.join(it));
        let unpacked = meta["extracted_package_dir"].as_str().map(|it| Path::new(it).join("info/licenses"));
        let shipped = unpacked.into_iter().flat_map(walkdir::WalkDir::new).flatten().map(|it| it.into_path());
        let mut listed = vec![format!("lib/{library}")];
        for text in installed.chain(shipped).filter(|path| path.is_file()) {
            let name = format!(
                "share/licenses/{package}/{}",
                files::file_name(&text).trim_end_matches(".gomp_copy")
            );
            files::publish_copy(folder, &text, &folder.join(&name))?;
            listed.push(name);
        }
        let meta = serde_json::json!({"name": package, "version": meta["version"], "files": listed});
        files::write(&folder.join(format!("conda-meta/{package}.json")), meta.to_string())
    }
}

impl Paths {
    fn gcc(&self) -> String {
        format!("{}/lib/gcc/{TRIPLE}/{GCC}", self.prefix)
    }

    fn libraries(&self) -> String {
        format!("{}/{TRIPLE}/sysroot/usr/lib64", self.prefix)
    }

    /// Gives what goes before a command's own arguments, and what goes after them, for GCC and clang alike.
    fn flags(&self) -> (Vec<String>, Vec<String>) {
        let Self { prefix, view } = self;
        let before = vec![
            format!("--sysroot={prefix}/{TRIPLE}/sysroot"),
            format!("-isystem{view}/include"),
            format!("-ffile-prefix-map={prefix}={INSIDE}/sysroot"),
            format!("-ffile-prefix-map={view}={INSIDE}/glibc"),
            format!("-L{view}/link"),
            format!("-L{}", self.libraries()),
        ];
        // This also makes the compiler ignore a project's `-I/usr/include`, which would hide the sysroot.
        let (openmp, gcc) = (format!("{view}/openmp"), self.gcc());
        let headers = [openmp.as_str()].into_iter().chain(OWN_HEADERS).map(|it| format!("-idirafter{it}"));
        let libraries = [gcc.as_str()].into_iter().chain(OWN_LIBRARIES).map(|it| format!("-L{it}"));
        (before, headers.chain(libraries).collect())
    }

    /// In clang's notation, `#` is quiet, `^` puts a flag first, and `+` puts it last.
    fn clang_edits(&self) -> String {
        let (mut before, after) = self.flags();
        before
            .extend([format!("--gcc-install-dir={}", self.gcc()), format!("-Wl,{}", LINKER_FLAGS.join(","))]);
        before.push(format!("-B{}/linker/", self.view));
        let quietly = |flags: Vec<String>| {
            [
                vec!["--start-no-unused-arguments".to_owned()],
                flags,
                vec!["--end-no-unused-arguments".to_owned()],
            ]
            .concat()
        };
        let first = quietly(before).into_iter().rev().map(|flag| format!("^{flag}"));
        let last = quietly(after).into_iter().map(|flag| format!("+{flag}"));
        format!("# {}", join(first.chain(last), " "))
    }
}
