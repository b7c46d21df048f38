//! Which files of a wheel the system's loader brings in together.

use std::collections::{HashMap, HashSet};

use crate::subject::NativeFile;

pub(crate) struct Links<'s, 'a> {
    by_name: HashMap<&'a str, &'s NativeFile<'a>>,
}

impl<'s, 'a> Links<'s, 'a> {
    pub(crate) fn new(files: &'s [NativeFile<'a>]) -> Self {
        Self { by_name: files.iter().flat_map(|file| file.names().map(move |name| (name, file))).collect() }
    }

    /// Gives the wheel's file that a needed name stands for.
    pub(crate) fn file(&self, needed: &str) -> Option<&'s NativeFile<'a>> {
        self.by_name.get(needed).copied()
    }

    /// Gives `file`, and then every file of the wheel that it needs, directly or not.
    pub(crate) fn closure(&self, file: &'s NativeFile<'a>) -> Vec<&'s NativeFile<'a>> {
        let (mut files, mut seen, mut next) = (vec![file], HashSet::from([file.path()]), 0);
        while let Some(&needer) = files.get(next) {
            let needed = needer.binary.linkage.needed.iter().filter_map(|name| self.file(name));
            files.extend(needed.filter(|found| seen.insert(found.path())));
            next += 1;
        }
        files
    }
}
