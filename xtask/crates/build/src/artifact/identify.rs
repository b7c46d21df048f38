//! Which of a plan's wheels a finished file is. Its name cannot tell, since the backend chooses part of that.

use hipwheel_formats::rocm::Os;
use hipwheel_plan::plan::WheelPlan;

use super::record::Record;

pub(crate) fn family_of(records: &[Record]) -> Option<&String> {
    records.iter().find_map(|record| record.family.as_ref())
}

/// Gives the plans that a wheel with these `records` was made for, whatever their Python.
pub fn series_of<'a>(wheels: &'a [WheelPlan], os: Option<Os>, records: &[Record]) -> Vec<&'a WheelPlan> {
    let family = family_of(records);
    let of_os =
        || wheels.iter().filter(|wheel| os.is_none_or(|os| os == wheel.os) && wheel.family() == family);
    let is_own = |wheel: &&WheelPlan| {
        let is_of = |record: &Record, owner: &str| {
            record.target.as_ref().is_some_and(|built| built.eq_ignore_ascii_case(owner))
                && (record.torch.as_ref() == wheel.variant.torch_version() || !wheel.tested_torch.is_empty())
        };
        wheel.owner().is_some_and(|owner| records.iter().any(|record| is_of(record, &owner.name)))
    };
    let own: Vec<&WheelPlan> = of_os().filter(is_own).collect();
    if own.is_empty() { of_os().filter(|wheel| wheel.owner().is_none()).collect() } else { own }
}
