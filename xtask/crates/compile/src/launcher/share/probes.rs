//! What a compiler has to show before work is shared. Each answer is found once, and kept for later builds.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use hipwheel_support::files::{fingerprint, sha256};

use super::halves::{self, LIBRARY_FLAG, gpu};
use super::isa_version;
use super::twin::Twin;
use crate::launcher::driver::steps::Step;
use crate::launcher::unit::Unit;
use crate::launcher::unit::key::{arguments_less, without_preprocessor_flags};
use crate::launcher::unit::pass::Pass;
use crate::protocol::Connection;
use crate::relatives;

const SOURCE: &str = include_str!("../../../assets/probe.hip");

/// Tells whether a small file, compiled with the flags of `pass`, has the same bytes whole and in halves.
pub fn halves_agree(unit: &Unit, server: &mut Connection, pass: &Pass) -> Result<bool> {
    let probe = Probe::with_flags_of(unit, pass, false);
    let subject =
        format!("halves {}", probe.describe(unit, &halves::for_any_gpu(&probe.pass.described, gpu(pass))));
    let in_halves = || {
        let printed = String::from_utf8(probe.output_of(&halves::front_end(&probe.pass))?)?;
        let module = halves::general_module(&printed, &probe.pass, &unit.call.roots);
        probe.output_of(&halves::code_generation(&probe.pass, &module)?)
    };
    server.once(subject, |_| {
        let agree = probe.output_of(&probe.pass).and_then(|whole| Ok(whole == in_halves()?));
        Ok((agree.as_ref().is_ok_and(|it| *it), agree.is_ok()))
    })
}

/// Gives a digest of how the front end treats a GPU: the features that it writes down, and which of `builtins` it has.
pub fn rules(
    unit: &Unit,
    server: &mut Connection,
    pass: &Pass,
    builtins: &BTreeSet<String>,
) -> Result<Option<String>> {
    let processor = relatives::processor(gpu(pass));
    let find = || {
        let (source, answers) =
            (format!("{}.rules", pass.output), builtins.iter().map(|it| format!("__has_builtin({it}),")));
        let answers = String::from_iter(answers);
        fs_err::write(
            &source,
            format!(
                "__attribute__((device)) int f(int at) {{ int has[] = {{{answers} 0}}; return has[at]; }}"
            ),
        )?;
        let flags = "-cc1 -triple amdgcn-amd-amdhsa -fcuda-is-device -emit-llvm -o - -x hip - -target-cpu";
        let mut command = Command::new(&pass.described[0][0]);
        let output =
            command.args(flags.split(' ')).arg(processor).stdin(std::fs::File::open(source)?).output()?;
        ensure!(output.status.success());
        Ok(sha256(String::from_utf8_lossy(&output.stdout).replace(&format!("\"{processor}\""), "")))
    };
    server.once(format!("rules {} {processor} {}", unit.identity, fingerprint(builtins)), |_| {
        Ok(lasting(find()))
    })
}

/// Describes the GPU's code, so that two GPUs have the same description only if they are twins.
pub fn twin(unit: &Unit, server: &mut Connection, pass: &Pass) -> Result<Option<Twin>> {
    let probe = Probe::with_flags_of(unit, pass, true);
    server.once(format!("twin {}", probe.describe(unit, &probe.pass.described)), |_| {
        let twin = probe
            .output_of(&probe.pass)
            .and_then(|code| Twin::from_probe(gpu(pass), &code).context("no label"));
        Ok(lasting(twin))
    })
}

/// A probe that fails may have met a full disk, so only this build remembers that.
fn lasting<T>(found: Result<T>) -> (Option<T>, bool) {
    let is_found = found.is_ok();
    (found.ok(), is_found)
}

struct Probe {
    pass: Pass,
    source: String,
}

impl Probe {
    /// It writes to the temporary files of `pass`, which has yet to run.
    fn with_flags_of(unit: &Unit, pass: &Pass, for_twins: bool) -> Self {
        let (source, compile) = (format!("{}.probe/probe.hip", pass.output), &pass.described[0]);
        let version = format!("-DISA_VERSION={}", isa_version::number(gpu(pass)));
        // Debug information would hold the temporary folder's name.
        let is_own = |word: &&str| {
            *word == unit.call.source()
                || ["-cuid=", "-debug-info-kind=", "-W"].iter().any(|it| word.starts_with(it))
        };
        let compile = without_preprocessor_flags(compile);
        let kept = arguments_less(&compile, |flag| ["-main-file-name", "-x"].contains(&flag))
            .filter(|it| !is_own(it));
        let mut added = vec!["-w", "-cuid=probe"];
        added.extend(
            compile
                .iter()
                .any(|it| it == LIBRARY_FLAG)
                .then_some(["-DHAS_LIBRARIES", &version])
                .iter()
                .flatten(),
        );
        added.extend(for_twins.then_some("-DFOR_TWINS"));
        let mut steps = pass.described.clone();
        steps[0] = [&*compile[0]]
            .into_iter()
            .chain(kept)
            .chain(added)
            .chain(["-x", "hip", &source])
            .map(String::from)
            .collect();
        Self { pass: Pass { commands: steps.clone(), described: steps, ..pass.clone() }, source }
    }

    fn describe(&self, unit: &Unit, steps: &[Step]) -> String {
        let steps = self.pass.key_after_preprocessing(steps, unit.call, unit.files, unit.scratch);
        format!("{} {steps}", unit.identity)
    }

    fn output_of(&self, pass: &Pass) -> Result<Vec<u8>> {
        hipwheel_support::files::write(self.source.as_ref(), SOURCE)?;
        ensure!(pass.run()?.success);
        Ok(fs_err::read(&pass.output)?)
    }
}
