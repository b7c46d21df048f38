//! Finds a wheel's own kernels among the launches that the runtime has logged.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use hipwheel_audit::kernels::OwnKernels;
use hipwheel_build::artifact::record::Record;
use hipwheel_formats::binary::demangle;
use hipwheel_formats::python::archive::base_name;
use hipwheel_formats::rocm::{Backend, GpuTarget};
use hipwheel_support::text::join;
use hipwheel_toolchain::engine::Job;

use super::installed::InstalledWheel;
use super::launches::Launches;
use super::report::{Kernels, Outcome};

const DEMANGLE: &str = include_str!("../../assets/demangle.py");
/// The runtime cuts a message at 4 KiB, so a name of this length may be only the start of one.
const CUT_NAME: usize = 4000;

impl InstalledWheel<'_> {
    /// Fills in the kernels of `outcome`. It tells whether some launch may have been of a kernel of the wheel that
    /// hipwheel cannot name.
    pub fn count_kernels(
        &mut self,
        gpu: &GpuTarget,
        launches: &Launches,
        outcome: &mut Outcome,
    ) -> Result<bool> {
        if !launches.names_kernels {
            return Ok(false);
        }
        let (records, target) = (&self.wheel.records, &self.spec.target.name);
        let own =
            OwnKernels::of_wheel(&self.wheel.path, gpu, &|path| !is_another_targets(records, target, path))?;
        let symbols = Vec::from_iter(own.symbols.iter().map(|symbol| &**symbol));
        let mut logged = launches.launched.iter().chain(&launches.unconfirmed);
        let mut spellings = Vec::new();
        if cfg!(unix) && logged.any(|name| name.contains(['(', '<'])) {
            // Demanglers differ in how they write numbers and spaces.
            let environment = &self.enter()?.environment;
            let file = self.fresh_folder("names")?.join("symbols");
            fs_err::write(&file, join(&symbols, "\n"))?;
            let python =
                [&self.venv.python(environment), "-I", "-S", "-c", DEMANGLE, &environment.path(&file)];
            environment.capture(&Job::new(python))?.success("demangling the kernels' names")?;
            spellings.extend(fs_err::read_to_string(&file)?.lines().map(str::to_owned));
        }
        let (kernels, is_ambiguous) = match_names(&symbols, &spellings, launches);
        outcome.kernels = (!symbols.is_empty()).then_some(kernels);
        Ok(is_ambiguous
            || own.may_have_more && !(launches.launched.is_empty() && launches.unconfirmed.is_empty()))
    }
}

/// A wheel may hold a library for each HIP version, of which the test can load only its toolchain's.
fn is_another_targets(records: &[Record], target: &str, path: &str) -> bool {
    let mut of_hip = records.iter().filter(|record| record.backend == Backend::Hip);
    let is_tested = |record: &Record| record.target.as_deref() == Some(target);
    let describes =
        |record: &Record| record.path.as_ref().map_or(record.library == base_name(path), |it| it == path);
    of_hip.clone().any(is_tested) && of_hip.any(|record| describes(record) && !is_tested(record))
}

/// `spellings` has the runtime's name for each of `symbols`, or is empty. The flag says that a name fits several
/// kernels.
fn match_names(symbols: &[&str], spellings: &[String], launches: &Launches) -> (Kernels, bool) {
    let names = Vec::from_iter(symbols.iter().map(|symbol| demangle(symbol)));
    let mut by_spelling: BTreeMap<&str, &String> = symbols.iter().copied().zip(&names).collect();
    by_spelling.extend(spellings.iter().map(String::as_str).zip(&names));
    let mut has_doubt = false;
    let mut own = |logged: &BTreeSet<String>| {
        let mut found = BTreeSet::new();
        for name in logged {
            let starts_so = |(spelling, _): &(&&str, _)| match name.len() < CUT_NAME {
                true => *spelling == name,
                false => spelling.starts_with(name.as_str()),
            };
            let mut fitting = by_spelling.range(name.as_str()..).take_while(starts_so);
            match (fitting.next(), fitting.next()) {
                (Some((_, only)), None) => found.extend([(*only).clone()]),
                (first, _) => has_doubt |= first.is_some(),
            }
        }
        found
    };
    let launched = own(&launches.launched);
    let unconfirmed = &own(&launches.unconfirmed) - &launched;
    let rest = names.iter().filter(|name| !launched.contains(*name) && !unconfirmed.contains(*name));
    (Kernels { never_launched: rest.cloned().collect(), launched, unconfirmed }, has_doubt)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_the_log_has_cut_counts_only_if_one_kernel_starts_so() {
        let long = |letter: &str, end: &str| letter.repeat(CUT_NAME + 50) + end;
        let symbols = [long("a", "1"), long("b", "1"), long("b", "2"), "short".to_owned()];
        let mut launches = Launches::default();
        launches.launched.extend([long("a", ""), long("b", ""), "sho".to_owned()]);
        let (kernels, is_ambiguous) =
            match_names(&Vec::from_iter(symbols.iter().map(String::as_str)), &[], &launches);
        assert!(is_ambiguous);
        assert_eq!(Vec::from_iter(kernels.launched), [long("a", "1")]);
    }
}
