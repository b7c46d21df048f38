//! Which GPUs may share work. These lists only name the candidates, and each compiler has to confirm them in a probe.
//! A probe alone would not do, since some GPUs differ only in code that no small file shows.

pub(crate) use hipwheel_formats::rocm::processor;

/// The GPUs whose names start alike may have the same built-ins, and so one front end.
const GENERATIONS: [&[&str]; 4] = [&["gfx101"], &["gfx103"], &["gfx110", "gfx115"], &["gfx120"]];

/// The GPUs of one row may get the same code, apart from its label.
pub(crate) const TWINS: [&[&str]; 4] = [
    &["gfx1011", "gfx1012"],
    &["gfx1030", "gfx1031", "gfx1032", "gfx1033", "gfx1034", "gfx1035", "gfx1036"],
    &["gfx1150", "gfx1152", "gfx1153"],
    &["gfx1200", "gfx1201"],
];

pub(crate) fn generation(gpu: &str) -> Option<&'static str> {
    let start = processor(gpu).get(..6).filter(|_| processor(gpu).len() == 7)?;
    GENERATIONS.iter().find(|starts| starts.contains(&start)).map(|starts| starts[0])
}

/// Gives the first GPU of its row of twins, or its own processor if it has none.
pub(crate) fn first_twin(gpu: &str) -> &str {
    TWINS.iter().find(|row| row.contains(&processor(gpu))).map_or(processor(gpu), |row| row[0])
}
