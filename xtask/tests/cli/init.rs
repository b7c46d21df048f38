//! What `init` reads and writes. ci/e2e/test_init.py takes its matrices through `ci`.

use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::hipwheel;

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const PLAIN: &str = "project(x CXX HIP)\nadd_library(x_rocm SHARED x.hip)";
/// As a file's text, it leaves the file out.
pub const ABSENT: &str = "absent";

/// Makes a project named `x`. `files` replace and add to its own.
fn project(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let own = [("CMakeLists.txt", PLAIN), ("pyproject.toml", "[project]\nname = 'x'"), ("x/__init__.py", "")];
    let has_package = files.iter().any(|(name, _)| name.ends_with("__init__.py"));
    for (name, text) in own[..if has_package { 2 } else { 3 }].iter().chain(files) {
        let path = folder.path().join(name);
        if *text == ABSENT {
            let _ = std::fs::remove_file(path);
            continue;
        }
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    folder
}

fn read(folder: impl AsRef<Path>, name: &str) -> String {
    std::fs::read_to_string(folder.as_ref().join(name)).unwrap()
}

/// Gives the matrix, and the warnings.
#[track_caller]
pub fn init(files: &[(&str, &str)]) -> (Value, String) {
    let folder = project(files);
    let done = hipwheel(folder.path(), "init");
    assert_eq!(done.code, 0, "{}", done.stderr);
    let text = read(&folder, "matrix.yaml");
    assert!(text.lines().filter(|line| !line.trim().starts_with('#')).count() <= 25, "{text}");
    (serde_yaml::from_str(&text).unwrap(), done.stderr)
}

pub fn target<'a>(matrix: &'a Value, name: &str) -> Option<&'a Value> {
    matrix["targets"].as_array().unwrap().iter().find(|target| target["name"] == name)
}

#[test]
fn what_it_embeds_is_the_repositorys_own() {
    let folder = project(&[]);
    let line = shell_words::join(["init", &format!("{REPOSITORY}/kernels")]);
    assert_eq!(hipwheel(folder.path(), &line).code, 0);
    let plan = |folder: &Path, selection: &str| {
        let mut targets = hipwheel(folder, &format!("plan --json {selection}")).targets();
        targets.sort_by_key(|target| target["name"].to_string());
        // nibble's wheel is old enough without a sysroot.
        targets.iter_mut().for_each(|target| target["glibc"] = Value::Null);
        targets
    };
    for selection in ["", "--all", "--all --os Windows"] {
        assert_eq!(
            plan(folder.path(), selection),
            plan(Path::new(REPOSITORY), selection),
            "see xtask/assets"
        );
    }
    for (copy, original) in [("assets/_loader.py", "kernels/src/nibble/_loader.py"), ("LICENSE", "LICENSE")] {
        assert!(
            read(REPOSITORY, &format!("xtask/{copy}")) == read(REPOSITORY, original),
            "copy {original} to xtask/{copy}"
        );
    }
}

#[test]
fn it_finds_the_options_for_hip_and_for_the_cpu() {
    let hip = "enable_language(HIP)\nadd_library(x_rocm SHARED x.hip)";
    let cpu = "add_library(x_cpu SHARED x.cpp)";
    for (cmake, options, for_cpu) in [
        (format!("{hip}\n"), json!(null), None),
        (
            format!("option(USE_ROCM \"\")\nif(USE_ROCM)\n{hip}\nelse()\n{cpu}\nendif()"),
            json!({"USE_ROCM": "ON"}),
            Some(json!({"USE_ROCM": "OFF"})),
        ),
        (
            format!("option(X_HIP \"\" ON)\nif(X_HIP)\n{hip}\nendif()\n{cpu}"),
            json!(null),
            Some(json!({"X_HIP": "OFF"})),
        ),
        (
            format!("if(BACKEND STREQUAL hip)\n{hip}\nelse()\n{cpu}\nendif()"),
            json!({"BACKEND": "{backend}"}),
            Some(json!(null)),
        ),
        (
            format!(
                "set(GPU_RUNTIME CUDA CACHE STRING \"\")\nif(GPU_RUNTIME STREQUAL \"HIP\")\n{hip}\nelse()\nenable_language(CUDA)\n{cpu}\nendif()"
            ),
            json!({"GPU_RUNTIME": "HIP"}),
            None,
        ),
        (
            format!(
                "option(WITH_CUDA \"\" ON)\noption(WITH_HIP \"\")\nif(WITH_CUDA)\nenable_language(CUDA)\nelseif(WITH_HIP)\n{hip}\nelse()\nmessage(FATAL_ERROR no)\nendif()"
            ),
            json!({"WITH_CUDA": "OFF", "WITH_HIP": "ON"}),
            None,
        ),
        (
            format!("\u{feff}IF(USE_GPU AND USE_HIP) # x\r\n{hip}\r\nENDIF()"),
            json!({"USE_GPU": "ON", "USE_HIP": "ON"}),
            None,
        ),
        // One name for both back ends: a wheel can hold only one of them.
        (
            "add_library(x SHARED x.cpp)\nif(USE_HIP)\nenable_language(HIP)\nendif()".to_owned(),
            json!({"USE_HIP": "ON"}),
            None,
        ),
    ] {
        let (matrix, warnings) = init(&[("CMakeLists.txt", &cmake)]);
        assert_eq!(matrix["project"]["cmake"], options, "{cmake}");
        assert_eq!(target(&matrix, "cpu").map(|target| target["cmake"].clone()), for_cpu, "{cmake}");
        assert!(!warnings.contains("warning"), "{cmake}: {warnings}");
    }
}

#[test]
fn it_adds_the_packages_that_the_hip_build_looks_for() {
    let cmake = format!(
        "{PLAIN}\nlist(APPEND CMAKE_MODULE_PATH ${{PROJECT_SOURCE_DIR}}/cmake)\ninclude(Needs)\n\
         if(WIN32)\nfind_package(rccl)\nendif()\n# find_package(miopen)\ntarget_link_libraries(x_rocm roc::rocsparse)"
    );
    let needs = "foreach(name hipblas hipFFT)\nfind_package(${name} REQUIRED)\nendforeach()";
    let (matrix, _) = init(&[("CMakeLists.txt", &cmake), ("cmake/Needs.cmake", needs)]);
    let packages = target(&matrix, "debian-sid").unwrap()["debian"]["packages"].as_array().unwrap();
    assert_eq!(packages[4..], ["libhipfft-dev", "librocsparse-dev"]);
}

#[test]
fn a_name_that_no_release_changes_is_collected_and_released_once() {
    let cmake = "project(x HIP)\nadd_library(a SHARED)\nadd_library(b STATIC)\n\
                 set_target_properties(a PROPERTIES OUTPUT_NAME Core PREFIX \"\")";
    let folder = project(&[("CMakeLists.txt", cmake)]);
    hipwheel(folder.path(), "init");
    assert!(hipwheel(folder.path(), "plan").stdout.contains("collects       Core.so Core.dll"));
    assert_eq!(hipwheel(folder.path(), "plan --all --json").targets().len(), 1);
}

#[test]
fn it_finds_the_package() {
    for (pyproject, packages, expected) in [
        ("[project]\nname = 'My.Lib'", &["src/my_lib", "src/other", "tests"][..], "my_lib"),
        ("[project]\nname = 'my-lib'", &["My_Lib", "other"], "My_Lib"),
        ("[project]\nname = 'acme.gpu'", &["src/acme/gpu", "src/acme/cpu"], "acme.gpu"),
        ("\u{feff}[project]\r\nname = 'py-yes'\r\n", &["python/yes", "tests"], "yes"),
        ("[tool.hatch.build.targets.wheel]\npackages = ['a/b']", &["a/b", "c"], "b"),
        ("[tool.scikit-build.wheel.packages]\nb = 'a/b'", &["a/b", "c"], "b"),
        ("[tool.setuptools.packages.find]\nwhere = ['lib']", &["lib/b", "c"], "b"),
        ("[tool.setuptools]\npackage-dir = {b = 'code'}", &["code"], "b"),
        ("[tool.setuptools]\npackages = ['b']", &["b", "c"], "b"),
    ] {
        let names: Vec<String> = packages.iter().map(|folder| format!("{folder}/__init__.py")).collect();
        let files = names.iter().map(|name| (name.as_str(), "")).chain([("pyproject.toml", pyproject)]);
        assert_eq!(init(&files.collect::<Vec<_>>()).0["project"]["package"], expected, "{pyproject}");
    }
}

#[test]
fn it_finds_the_folder_that_the_library_is_installed_in() {
    for (line, expected) in [
        ("install(TARGETS x_rocm DESTINATION ${CMAKE_CURRENT_SOURCE_DIR}/src/x/lib)", "x.lib"),
        ("install(TARGETS x_rocm LIBRARY DESTINATION ${SKBUILD_PLATLIB_DIR}/x/lib)", "x.lib"),
        ("install(TARGETS x_rocm DESTINATION ./x/a/b/)\ninstall(TARGETS x_rocm DESTINATION lib)", "x.a.b"),
        ("install(TARGETS x_rocm DESTINATION ${CMAKE_INSTALL_PREFIX}/x/lib)", "x.lib"),
        ("install(FILES $<TARGET_FILE:x_rocm> DESTINATION src/x/lib)", "x.lib"),
        (
            "set_property(TARGET x_rocm PROPERTY LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/a/../src/x/b)",
            "x.b",
        ),
        ("install(TARGETS x_rocm DESTINATION lib/x/plugins)", "x"),
        ("install(TARGETS x_rocm DESTINATION xy/lib)", "x"),
    ] {
        let (matrix, _) = init(&[("CMakeLists.txt", &format!("{PLAIN}\n{line}")), ("src/x/__init__.py", "")]);
        assert_eq!(matrix["project"]["package"], expected, "{line}");
    }
}

#[test]
fn either_half_may_lie_one_level_down() {
    for (moved, key) in
        [(&["CMakeLists.txt"][..], "/cmake-source"), (&["pyproject.toml", "x"], "/wheel/source")]
    {
        let folder = project(&[("tests/CMakeLists.txt", "")]);
        std::fs::create_dir(folder.path().join("inner")).unwrap();
        for name in moved {
            std::fs::rename(folder.path().join(name), folder.path().join("inner").join(name)).unwrap();
        }
        assert!(!hipwheel(folder.path(), "init").stderr.contains("warning"));
        let matrix: Value = serde_yaml::from_str(&read(&folder, "matrix.yaml")).unwrap();
        assert_eq!(matrix["project"].pointer(key), Some(&json!("inner")));
    }
}

#[test]
fn a_setup_py_that_can_skip_cmake_lets_one_wheel_hold_several_releases() {
    let script = ("setup.py", "if not os.getenv('X_SKIP_CMAKE'): run('cmake')");
    let versioned = "project(x HIP)\nfind_package(hip)\nadd_library(x_rocm${hip_VERSION} SHARED x.hip)";
    let (matrix, warnings) = init(&[script, ("CMakeLists.txt", versioned)]);
    assert_eq!(matrix["project"]["wheel"], json!({"env": {"X_SKIP_CMAKE": "1"}}));
    assert!(!warnings.contains("warning"), "{warnings}");
    assert_eq!(init(&[script]).0["project"]["driver"], "pep517");
}

#[test]
fn it_turns_off_an_option_that_only_compiles_for_this_cpu() {
    let computed = "if(CMAKE_CROSSCOMPILING)\nset(d OFF)\nelse()\nset(d ON)\nendif()\noption(FAST \"\" ${d})";
    let flag = "if(NOT MSVC)\nlist(APPEND flags -march=native)\nendif()";
    for (inner, expected) in [
        (format!("{computed}\nif(FAST)\n{flag}\nendif()"), json!({"FAST": "OFF"})),
        (format!("option(PORTABLE \"\")\nif(NOT PORTABLE)\n{flag}\nendif()"), json!({"PORTABLE": "ON"})),
        (format!("option(CPU \"\" ON)\nif(CPU)\nadd_library(c STATIC c.c)\n{flag}\nendif()"), json!(null)),
        ("option(X_NATIVE \"-march=native\" ON)".to_owned(), json!(null)),
    ] {
        let top = format!("{PLAIN}\nadd_subdirectory(inner)");
        let (matrix, _) = init(&[("CMakeLists.txt", &top), ("inner/CMakeLists.txt", &inner)]);
        assert_eq!(matrix["project"]["cmake"], expected, "{inner}");
    }
}

#[test]
fn a_header_gets_its_package_only_where_the_hip_build_includes_it() {
    let cmake = format!("{PLAIN}\nif(X_FFT)\ntarget_sources(x_rocm PRIVATE src/fft.hip)\nendif()");
    let header = "#ifndef X_H\n#define X_H\n#if defined(USE_HIP)\n#include <hiprand/hiprand.h>\n#else\n\
                  #include <thrust/sort.h>\n#endif\n#ifdef X_HIP_SPARSE\n#include <hipsparse.h>\n#endif\n\
                  /*\n#include <miopen/miopen.h>\n*/\n#endif";
    let (matrix, _) = init(&[
        ("CMakeLists.txt", &cmake),
        ("x.h", header),
        ("src/fft.hip", "#include <hipfft/hipfft.h>"),
        ("vendor/a.h", "#include <rocsolver/rocsolver.h>"),
    ]);
    let packages = target(&matrix, "debian-sid").unwrap()["debian"]["packages"].as_array().unwrap();
    assert_eq!(packages[4..], ["libhiprand-dev"]);
    let (matrix, _) = init(&[("CMakeLists.txt", &format!("{PLAIN}\nfind_package(rccl REQUIRED)"))]);
    assert_eq!(target(&matrix, "debian-experimental").unwrap()["debian"]["packages"][4], "librccl-dev");
}

#[test]
#[cfg(unix)] // The Windows tests also run under Wine, which has no git.
fn it_sets_git_where_the_build_asks_git_and_the_source_is_a_checkout() {
    let asks = format!("{PLAIN}\nexecute_process(COMMAND git describe OUTPUT_VARIABLE v)");
    for (file, is_committed, expected) in [
        (("CMakeLists.txt", asks.as_str()), true, json!(true)),
        (("CMakeLists.txt", asks.as_str()), false, json!(null)),
        (("setup.py", "run(['git', 'rev-parse', 'HEAD'])"), true, json!(true)),
        (("setup.py", "run('git submodule update') # git describe"), true, json!(null)),
    ] {
        let folder = project(&[file]);
        let commit = "-c user.name=a -c user.email=a@example.org -c commit.gpgsign=false commit -qm a";
        for line in ["init -q", "add ."].into_iter().chain(is_committed.then_some(commit)) {
            let mut git = std::process::Command::new("git");
            assert!(git.args(line.split(' ')).current_dir(&folder).status().unwrap().success());
        }
        hipwheel(folder.path(), "init");
        let matrix: Value = serde_yaml::from_str(&read(&folder, "matrix.yaml")).unwrap();
        assert_eq!(matrix["project"]["git"], expected, "{file:?}");
    }
}

#[test]
fn any_one_comment_can_be_switched_on() {
    let cmake = format!("{PLAIN}\noption(X_HIP_GRAPHS \"\" ON)\nset(X_ROCM_MODE fast CACHE STRING \"\")");
    let script = "run('cmake'); run('git describe'); getenv('X_FLAGS', '{a}: #b'); getenv('X_DEBUG', '0')";
    let all = [r#"X_HIP_GRAPHS: "OFF""#, "X_ROCM_MODE: fast", r#"X_DEBUG: "1""#, "git: true"];
    for (script, expected) in [(script, &all[..]), ("", &all[..2])] {
        let folder = project(&[("CMakeLists.txt", &cmake), ("setup.py", script)]);
        hipwheel(folder.path(), "init");
        let text = read(&folder, "matrix.yaml");
        assert!(expected.iter().all(|it| text.contains(&format!("# {it}"))), "{text}");
        for line in text.lines() {
            // A comment that ends in a full stop is prose.
            if line.trim_start().starts_with('#') && !line.ends_with('.') {
                let changed = text.replacen(line, &line.replacen("# ", "", 1), 1);
                std::fs::write(folder.path().join("matrix.yaml"), &changed).unwrap();
                let done = hipwheel(folder.path(), "plan --all");
                assert_eq!(done.code, 0, "{changed}\n{}", done.stderr);
            }
        }
    }
}

#[test]
fn it_warns_of_what_it_cannot_settle() {
    let with = |line: &str| ("CMakeLists.txt", format!("{PLAIN}\n{line}"));
    for ((file, text), expected) in [
        (("CMakeLists.txt", "project(x CXX)".to_owned()), "turn HIP on"),
        (("CMakeLists.txt", "project(x HIP)\nadd_library(x STATIC)".to_owned()), "no shared library"),
        (with("set_property(TARGET x_rocm PROPERTY HIP_ARCHITECTURES gfx90a)"), "architectures to gfx90a"),
        (with("find_package(Torch REQUIRED)"), "require Torch"),
        (with("pybind11_add_module(_core x.cpp)"), "module _core"),
    ] {
        let (_, warnings) = init(&[(file, &text)]);
        assert!(warnings.contains(expected), "{text}: {warnings}");
    }
}

#[test]
fn a_refusal_writes_nothing() {
    for (files, line, expected) in [
        (&[("a/__init__.py", ""), ("b/__init__.py", "")][..], "init", "name one of a, b with --package"),
        (&[], "init --package y", "use one of x"),
        (&[("tests/__init__.py", "")], "init", "no import package"),
        (&[("pyproject.toml", "[project")], "init", "line 1"),
        (&[], "init x", "has no pyproject.toml"),
        (&[("CMakeLists.txt", ABSENT)], "init", "has no CMakeLists.txt"),
        (&[("CMakeLists.txt", &"#".repeat(1_000_001))], "init", "the limit for a CMake file is 1 MB"),
        (&[], "init nowhere", "is not a folder"),
        (&[("x/_loader.py", "mine")], "init --loader", "never overwrites"),
    ] {
        let folder = project(files);
        hipwheel(folder.path(), line).refuses(expected);
        assert!(!["matrix.yaml", ".gitignore"].iter().any(|name| folder.path().join(name).exists()));
    }
}

#[test]
fn it_adds_to_files_and_never_overwrites_one() {
    let folder = project(&[(".gitignore", "dist/\r\n*.o")]);
    assert_eq!(hipwheel(folder.path(), "init").code, 0);
    assert_eq!(read(&folder, ".gitignore"), "dist/\r\n*.o\r\n/.hipwheel/\r\n/output/\r\n");
    std::fs::write(folder.path().join("matrix.yaml"), "mine").unwrap();
    hipwheel(folder.path(), "init").refuses("never overwrites");
    assert!(hipwheel(folder.path(), "init --loader").stderr.contains("Loader(\"x\", \"X\""));
    assert_eq!(read(&folder, "matrix.yaml"), "mine");
    assert!(read(&folder, "x/_loader.py").contains("class Loader"));
}

#[test]
fn names_follow_variables_conditions_loops_and_functions() {
    for (script, name) in [
        ("set(a x)\nset(b_x y)\nset(n ${b_${a}})", "y"),
        ("set(n a)\nif(WIN32)\nset(n b)\nelseif(UNIX AND NOT (APPLE OR 0))\nset(n c)\nendif()", "c"),
        ("set(v HIP)\nif(v MATCHES \"^(HIP|CUDA)$\")\nstring(TOLOWER ${v} n)\nendif()", "hip"),
        ("foreach(i a b)\nstring(APPEND n ${i})\nendforeach()", "ab"),
        ("function(f out)\nset(${out} x${ARGN} PARENT_SCOPE)\nset(n z)\nendfunction()\nf(n y)", "xy"),
        ("set(n a1)\nfunction(f)\nif(CMAKE_X)\nset(n a2 PARENT_SCOPE)\nendif()\nendfunction()\nf()", "a*"),
        ("set(n a)\nfunction(f)\nunset(n)\nset(m b)\nendfunction()\nf()\nset(n ${n}${m})", "a"),
        ("macro(m)\nset(n m)\nendmacro()\nM()", "m"),
        ("execute_process(COMMAND x OUTPUT_VARIABLE v)\nset(n k_rocm${v})", "k_rocm*"),
        ("find_package(hip)\nif(hip_VERSION LESS 7)\nset(n k_6)\nelse()\nset(n k_7)\nendif()", "k_*"),
        ("set(n a CACHE STRING \"\")\nset(n b CACHE STRING \"\")", "a"),
        ("set(n a$<$<CONFIG:Debug>:d>)", "a*"),
        ("set(n \"a b/[c]\")", "a*b*c*"),
    ] {
        let cmake = format!("project(x HIP)\n{script}\nadd_library(${{n}} SHARED x.c)");
        let (matrix, _) = init(&[("CMakeLists.txt", &cmake)]);
        let written = &matrix["project"]["libraries"]["hip"][0];
        // The usual pattern needs no line.
        assert_eq!(*written, json!((!name.contains("_rocm")).then(|| format!("lib{name}.so"))), "{script}");
    }
}

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(7),
        cases: 24,
        ..Default::default()
    })]

    #[test]
    fn any_cmake_text_gives_a_matrix(
        text in r#"((if|else|elseif|endif|foreach|endforeach|function|endfunction|set|string|list|option|install|add_library|set_property|set_target_properties|project|a)\((a|é|NOT|AND|CACHE|APPEND|TARGETS?|PROPERTY|STREQUAL|PARENT_SCOPE|[ ()"\\#;]|\$\{|\}|\[\[){0,6}\)\n){0,200}"#
    ) {
        init(&[("CMakeLists.txt", &text)]);
    }
}
