//! A table of files and GPUs.

use std::collections::BTreeMap;
use std::fmt;

const WIDTH: usize = 110;
/// Past this many rows, those with the same cells become one.
const MAX_ROWS: usize = 24;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Grid {
    /// These are target ids.
    pub columns: Vec<String>,
    /// Each row has a label, and a cell for each column.
    pub rows: Vec<(String, Vec<String>)>,
}

impl Grid {
    /// Keeps the first row of each kind and counts the others, where there are many rows.
    pub(crate) fn condensed(mut self) -> Self {
        if self.rows.len() > MAX_ROWS {
            let mut kinds: BTreeMap<Vec<String>, (String, usize)> = BTreeMap::new();
            for (label, cells) in self.rows.drain(..) {
                kinds.entry(cells).and_modify(|(_, more)| *more += 1).or_insert((label, 0));
            }
            let label = |(first, more)| if more == 0 { first } else { format!("{first} and {more} more") };
            self.rows = kinds.into_iter().map(|(cells, files)| (label(files), cells)).collect();
            self.rows.sort();
        }
        self
    }
}

/// Shows files down and GPUs across, in as many blocks as the width calls for. An empty line follows each block.
impl fmt::Display for Grid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(widest) = self.rows.iter().map(|(label, _)| label.chars().count()).max() else {
            return Ok(());
        };
        let margin = widest.min(WIDTH);
        let cell = self.columns.iter().map(String::len).fold(7, usize::max) + 2;
        let across = ((WIDTH - margin) / cell).max(1);
        for start in (0..self.columns.len()).step_by(across) {
            let rows = self.rows.iter().map(|(label, cells)| (label.as_str(), cells));
            for (label, cells) in std::iter::once(("", &self.columns)).chain(rows) {
                write!(f, "{label:margin$}")?;
                cells[start..].iter().take(across).try_for_each(|text| write!(f, "{text:>cell$}"))?;
                writeln!(f)?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
