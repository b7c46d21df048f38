//! matrix.yaml as people type it, and the errors for what it cannot mean.

use serde_json::json;

use crate::{Outcome, hipwheel};

const CLEAN: &str = r#"version: 1
project:
  package: demo
minimum-rocm: "6.4"
architectures:
  - {os: Linux, add: [gfx90a, gfx1100]}
  - {os: Linux, rocm: ">=7.10", add: [gfx950]}
toolchains:
  - {os: Linux, image: "sdk:{rocm}"}
targets:
  - {os: Linux, rocm: "7.2.4"}
  - {os: Linux, rocm: "7.10"}
  - {os: Linux, rocm: "10.0"}
"#;

fn run(matrix: impl AsRef<[u8]>, line: &str) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("matrix.yaml"), matrix).unwrap();
    let outcome = hipwheel(folder.path(), line);
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1, "plan wrote something");
    outcome
}

fn plan(matrix: impl AsRef<[u8]>) -> Outcome {
    run(matrix, "plan --all --json")
}

fn edited(from: &str, to: &str) -> String {
    assert!(CLEAN.contains(from), "{from}");
    CLEAN.replace(from, to)
}

#[test]
fn untidy_files_give_the_clean_result() {
    let clean = plan(CLEAN).targets();
    assert_eq!(json!([clean[1]["image"], clean[2]["image"]]), json!(["sdk:7.10", "sdk:10.0"]));
    assert_eq!(clean[1]["architectures"], json!(["gfx90a", "gfx1100", "gfx950"]));
    for untidy in [
        edited("\n", "\r\n"),
        format!("\u{feff}{CLEAN}"),
        format!("---\n{}", CLEAN.trim_end()),
        edited("\"7.10\"", "7.10").replace("\"10.0\"", "10.0").replace("\"6.4\"", "6.4"),
        edited("version: 1", "version: \"1\" # a\u{a0}comment"),
        edited("Linux", "linux"),
        edited("gfx1100", "GFX1100"),
        edited("[gfx950]", "[gfx90a, gfx950, gfx950]"),
        edited("[gfx90a, gfx1100]", "\"gfx90a,gfx1100\""),
        edited("[gfx90a, gfx1100]", "gfx90a;gfx1100"),
        edited("[gfx90a, gfx1100]", "gfx90a gfx1100"),
        edited("[gfx90a, gfx1100]", "[gfx90a gfx1100]"),
        edited("[gfx90a, gfx1100]", "&both [gfx90a, gfx1100]")
            .replace("toolchains:", "  - {add: *both}\ntoolchains:"),
        edited("package: demo", "package: demo\n  cmake:\n  test:"),
    ] {
        assert_eq!(plan(&untidy).targets(), clean, "{untidy}");
    }
    let utf16: Vec<u8> =
        "\u{feff}".encode_utf16().chain(CLEAN.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    assert_eq!(plan(utf16).targets(), clean);
}

#[test]
fn an_error_shows_its_place_and_the_nearest_key() {
    insta::assert_snapshot!(plan(edited("  package:", "  sorce: k\n  package:")).stderr.lines().skip(1).collect::<Vec<_>>().join("\n"), @r"
        3 |   sorce: k
          |   ^
    hint: did you mean `source`?
    ");
}

#[test]
fn faults_are_named_at_their_line_and_column() {
    let last = "{os: Linux, rocm: \"10.0\"}";
    for (from, to, place, cause) in [
        ("targets:", "tragets:", "10:1", "did you mean `targets`?"),
        ("version: 1", "version: 2\nfuture: 1", "1:10", "upgrade hipwheel"),
        (
            "project:\n  package: demo",
            "project: {package: demo, python: 3.10, torch: 2.10, sorce: k}",
            "2:53",
            "`source`?",
        ),
        ("version: 1\n", "", "1:1", "missing key `version`"),
        ("  package: demo", "  package: demo\n  package: other", "4:3", "duplicate key `package`"),
        ("  package: demo", "  package: demo\n  cmake: {A: 1, A: 2}", "4:17", "duplicate key `A`"),
        ("  package: demo", "  package: demo\nproject: {}", "4:1", "under the first"),
        ("  package: demo", "  package: demo\n  cmake: {A: {backend}}", "4:14", "quote a value"),
        ("  package: demo", "  package: demo\n  cmake: {A: x{backend}}", "4:15", "quote a value"),
        ("  package: demo", "  package: demo\n  cmake: {A: \"{bakend}\"}", "4:14", "did you mean `backend`?"),
        ("  package: demo", "  package: demo\n  cmake: {-DA: 1}", "4:16", "no -D"),
        (
            "  package: demo",
            "  package: demo\n  test: {toolchain: nope}",
            "4:21",
            "no target is named `nope`",
        ),
        ("  package: demo", "  package: ../demo", "3:12", "not an import package"),
        ("  package: demo", "\tpackage: demo", "3:1", "indented with a tab"),
        ("gfx1100]", "gfx11000]", "6:31", "did you mean `gfx1100`?"),
        ("gfx1100]", "native]", "6:31", "needs a GPU"),
        ("gfx1100]", "gfx000]", "6:31", "CPU's line"),
        ("[gfx950]", "[\"gfx90a:xnack-\"]", "12:5", "cannot hold both `gfx90a` and `gfx90a:xnack-`"),
        ("\">=7.10\"", ">=7.10", "7:23", "quote a value that starts with `>`"),
        (">=7.10", "~7.10", "7:23", "not a range"),
        ("sdk:{rocm}", "sdk@sha256:12", "9:24", "not an image"),
        ("sdk:{rocm}\"", "sdk\", host: true", "9:37", "two toolchains"),
        (last, "{os: Linux, rocm: 714}", "13:23", "not a dotted ROCm release"),
        (last, "{os: Linux, rocm: 6.3}", "13:23", "below the matrix's minimum-rocm"),
        (last, "{os: Linux, rocm: 7.2.4}", "13:5", "duplicate target `linux-rocm-7.2.4`"),
        (last, "{os: Linux, rocm: 7.10.0}", "13:5", "duplicate target"),
        (last, "{os: Linux}", "13:5", "needs `rocm`"),
        (last, "{os: Linux, rocm: 8.0, name: ../x}", "13:34", "not a name"),
        (last, "{os: Windows, rocm: 8.0}", "13:5", "has no architectures"),
        (last, "{os: Windows, rocm: 8.0, architectures: gfx90a}", "13:5", "has no toolchain"),
        (last, "{<<: {os: Linux}, rocm: 8.0}", "13:6", "merge keys"),
    ] {
        let outcome = plan(edited(from, to));
        outcome.refuses(cause);
        outcome.refuses(&format!("matrix.yaml:{place}: "));
    }
}

#[test]
fn input_past_the_limits_is_refused() {
    let levels =
        (1..12).map(|level| format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9)));
    plan(format!("a0: &a0 [x]\n{}", levels.collect::<String>())).refuses("aliases expand");
    plan(format!("a: &a {}\nb: [{}]", "x".repeat(500_000), "*a,".repeat(100_000))).refuses("aliases expand");
    plan(format!("{CLEAN}{}", "# padding\n".repeat(100_001))).refuses("the limit for a matrix is 1 MB");
    plan(format!("a: {}", "[".repeat(900_000))).refuses("nested more than");
    plan(format!("a:\n{}", "- ".repeat(400_000))).refuses("nested too deeply");
    plan(b"version: 1 # caf\xe9").refuses("not valid UTF-8");
    plan("").refuses("missing key");
}

#[test]
fn likely_slips_get_a_warning() {
    let slips =
        "package: demo\n  source: nope\n  build-type: Relase\n  test: {run: \"awk '{print}' {sorce}\"}";
    let warnings = plan(edited("package: demo", slips)).stderr;
    assert_eq!(warnings.lines().count(), 3, "{warnings}");
    for expected in ["is not a folder", "did you mean `Release`?", "`{sorce}` in test.run"] {
        assert!(warnings.contains(expected), "{warnings}");
    }
}

#[test]
fn a_short_release_must_mean_one_target() {
    let two = edited("\"10.0\"", "7.2.1");
    run(&two, "plan --rocm 7.2").refuses("could mean linux-rocm-7.2.4 or linux-rocm-7.2.1");
    assert_eq!(run(&two, "plan --rocm 7.2.1 --json").targets()[0]["rocm"], "7.2.1");
}

#[test]
fn a_cuda_target_has_its_own_image_and_architectures() {
    let matrix =
        format!("{CLEAN}  - {{os: Linux, backend: cuda, image: \"cuda:13\", architectures: [80, sm_90a]}}\n");
    let cuda = &plan(&matrix).targets()[3];
    assert_eq!(
        json!([cuda["name"], cuda["backend"], cuda["rocm"], cuda["image"], cuda["architectures"]]),
        json!(["linux-cuda", "cuda", null, "cuda:13", ["80", "90a"]])
    );
    assert_eq!(
        run(&matrix, "plan --all --json --arch gfx942").targets()[3]["architectures"],
        json!(["80", "90a"])
    );
}

#[test]
fn a_no_break_space_is_named_wherever_it_breaks_the_file() {
    let clean = plan(CLEAN).targets();
    for (at, _) in CLEAN.match_indices(' ') {
        let outcome = plan(format!("{}\u{a0}{}", &CLEAN[..at], &CLEAN[at + 1..]));
        match outcome.code {
            0 => assert_eq!(outcome.targets(), clean),
            _ => outcome.refuses(&format!("line {} holds a no-break space", CLEAN[..=at].lines().count())),
        }
    }
    plan(edited("project", "pro\u{200b}ject")).refuses("line 2 holds an invisible character");
}
