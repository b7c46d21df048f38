//! A device pass in two halves: the front end turns the source into LLVM's text, and code generation does the rest.

use std::collections::HashMap;

use hipwheel_support::text::join;

use super::isa_version;
use crate::launcher::driver::steps::Step;
use crate::launcher::paths::roots::Roots;
use crate::launcher::unit::given::ACTIONS;
use crate::launcher::unit::key::arguments_less;
use crate::launcher::unit::pass::Pass;
use crate::relatives;

pub const LIBRARY_FLAG: &str = "-mlink-builtin-bitcode";

/// Under these flags, which are given by their start, a module does not tell all that the compile does.
const KEEP_WHOLE: &str = "-fgpu-rdc -fsanitize -fprofile -fcoverage-mapping -coverage- -fopenmp -fembed- -R -load \
    -plugin -add-plugin -fpass-plugin -mlink-bitcode-file -dwarf-debug-flags -record-command-line -funique-internal \
    -ftime-report -print-stats";

/// This stands for the GPU's name in a stored module.
const ANY_GPU: &str = "\"target-cpu\"=\"any\"";

/// Numbers from here on stand for the places of inline assembly. No other metadata has them.
const FIRST_PLACE: usize = 1_000_000_007;

/// Clang takes these for options of the language, and ignores them when it reads a module. Yet they steer the code
/// generator. Without optimisation, leftovers of the front end that its text does not carry show in the result.
const LOST_IN_BETWEEN: &str = "-O0 -ffp-contract=fast -ffast-math -ffinite-math-only -funsafe-math-optimizations \
    -menable-no-infs -menable-no-nans -fapprox-func -mreassociate -freciprocal-math -fno-signed-zeros -fno-builtin \
    -ffreestanding";

/// Tells whether the pass ends in a code object that only depends on its front end's output.
pub fn are_possible(pass: &Pass) -> bool {
    let (compile, has) = (&pass.described[0], |flag| pass.described[0].iter().any(|it| it.starts_with(flag)));
    pass.described.len() > 1
        && gpu(pass).starts_with("gfx")
        && compile.len() > 3
        && compile[compile.len() - 3] == "-x"
        && !KEEP_WHOLE.split_whitespace().any(has)
}

/// Tells whether the flags let the second half give the bytes of a whole compile. If not, the first still finds twins.
pub fn are_exact(pass: &Pass) -> bool {
    let compile = &pass.described[0];
    compile.iter().any(|it| it.starts_with("-O"))
        && !LOST_IN_BETWEEN.split_whitespace().any(|flag| compile.iter().any(|it| it == flag))
}

pub fn gpu(pass: &Pass) -> &str {
    pass.architecture.as_deref().unwrap_or_default()
}

/// Gives the first half. It links the device libraries, since they take on its options, but not the GPU's number.
pub fn front_end(pass: &Pass) -> Pass {
    let output = format!("{}.front.ll", pass.output);
    let compile = without_libraries(&pass.commands[0], |it| it.contains(isa_version::LIBRARY));
    let kept = arguments_less(&compile, |flag| flag == "-o").filter(|it| !ACTIONS.contains(it));
    let added = ["-emit-llvm", "-emit-llvm-uselists", "-disable-llvm-passes", "-o", &output];
    let command = [&*compile[0]].into_iter().chain(kept).chain(added).map(String::from).collect();
    Pass { commands: vec![command], output, ..pass.clone() }
}

fn without_libraries(step: &Step, is_chosen: impl Fn(&str) -> bool) -> Step {
    let mut step = step.clone();
    while let Some(at) = step.windows(2).position(|pair| pair[0] == LIBRARY_FLAG && is_chosen(&pair[1])) {
        step.drain(at..at + 2);
    }
    step
}

/// Writes `module` with the pass's GPU in it, and gives the pass that starts from there.
pub fn code_generation(pass: &Pass, module: &str) -> anyhow::Result<Pass> {
    let path = format!("{}.ll", pass.output);
    fs_err::write(&path, module.replace(ANY_GPU, &own_gpu(pass)))?;
    let mut commands = pass.described.clone();
    commands[0] = without_libraries(&commands[0], |it| !it.contains(isa_version::LIBRARY));
    let language = commands[0].len() - 2;
    commands[0].splice(language.., ["ir".to_owned(), path]);
    Ok(Pass { commands, ..pass.clone() })
}

/// Gives the steps as they are for every GPU that may share them.
pub fn for_any_gpu(steps: &[Step], gpu: &str) -> Vec<Step> {
    let general = |step| {
        let words = without_libraries(step, |it| it.contains(isa_version::LIBRARY)).into_iter();
        words.map(|it| it.replace(relatives::processor(gpu), "any")).collect()
    };
    steps.iter().map(general).collect()
}

fn own_gpu(pass: &Pass) -> String {
    format!("\"target-cpu\"=\"{}\"", relatives::processor(gpu(pass)))
}

/// Takes out of a front end's output what differs between GPUs, checkouts and edits without changing the code.
pub fn general_module(printed: &str, pass: &Pass, roots: &Roots) -> String {
    let (own, places) = (own_gpu(pass), places_of_assembly(printed));
    let general = |line: &str| {
        if line.starts_with("attributes #") {
            line.replace(&own, ANY_GPU)
        } else if line.starts_with("source_filename = ") {
            roots.fixed(line)
        } else if let Some((node, _)) = line.split_once(" = ").filter(|_| line.starts_with('!'))
            && let Some(number) = places.get(node)
        {
            format!("{node} = !{{i64 {}}}", FIRST_PLACE + number)
        } else {
            line.to_owned()
        }
    };
    join(printed.lines().filter(|line| !line.starts_with("; ModuleID")).map(general), "\n") + "\n"
}

/// Numbers the metadata that says nothing but where in the source some inline assembly stands. Any edit before it
/// moves that. The places must stay distinct, since the code generator merges assembly that has the same one.
fn places_of_assembly(module: &str) -> HashMap<&str, usize> {
    const MARK: &str = "!srcloc ";
    let node_at = |at: usize| {
        let digits = module[at + 1..].bytes().take_while(u8::is_ascii_digit).count();
        &module[at..at + 1 + digits]
    };
    let mut places = HashMap::new();
    for at in memchr::memmem::find_iter(module.as_bytes(), "!srcloc !") {
        let count = places.len();
        places.entry(node_at(at + MARK.len())).or_insert(count);
    }
    if !places.is_empty() {
        let is_other_use = |at: &usize| !module[..*at].ends_with(MARK) && !module[..*at].ends_with('\n');
        for at in memchr::memchr_iter(b'!', module.as_bytes()).filter(is_other_use) {
            places.remove(node_at(at));
        }
    }
    places
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_place_that_nothing_else_uses_is_renumbered() {
        let module = "call void asm \"a\", !srcloc !7\ncall void asm \"b\", !srcloc !71\nload, !align !71\n\
                      !7 = !{i64 99, i64 104}\n!71 = !{i64 8}\n";
        assert_eq!(places_of_assembly(module), HashMap::from([("!7", 0)]));
    }
}
