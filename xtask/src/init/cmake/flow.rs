//! Blocks, routines and files: which calls run.

use std::rc::Rc;

use super::budget::WORD;
use super::variables::{PARENT, either};
use super::{Configure, Reached, UNKNOWN};
use hipwheel_formats::cmake::Call;

const MAX_DEPTH: usize = 64;
const BLOCKS: [&str; 5] = ["if", "foreach", "while", "function", "macro"];

/// A function or a macro.
pub struct Routine {
    parameters: Vec<String>,
    body: Vec<Call>,
    has_scope: bool,
}

/// A block's opening call, or an `elseif` or `else` of it, with the calls that follow.
type Clause<'a> = (&'a Call, &'a [Call]);

impl Configure<'_> {
    pub(super) fn enter_folder(&mut self, folder: &str) {
        self.within_scope(|this| {
            this.set("CMAKE_CURRENT_SOURCE_DIR", folder);
            this.include(&format!("{folder}/CMakeLists.txt"));
        });
    }

    /// Tells whether there is such a file.
    pub(super) fn include(&mut self, path: &str) -> bool {
        let Some(calls) = self.files.calls(path) else { return false };
        let outer = self.peek("CMAKE_CURRENT_LIST_DIR").unwrap_or_default().to_owned();
        self.set("CMAKE_CURRENT_LIST_DIR", path.rsplit_once('/').map_or(path, |(folder, _)| folder));
        self.run(&calls);
        self.set("CMAKE_CURRENT_LIST_DIR", &outer);
        true
    }

    fn within_scope(&mut self, work: impl FnOnce(&mut Self)) {
        for (name, value) in self.apart(work).1 {
            name.strip_prefix(PARENT).inspect(|name| self.change(name, value.as_deref()));
        }
    }

    /// Tells whether the calls ended in `return()`.
    fn run(&mut self, mut calls: &[Call]) -> bool {
        let mut returned = false;
        self.depth += 1;
        while !calls.is_empty() && !returned && self.depth < MAX_DEPTH && self.pay(WORD) {
            let (clauses, rest) = split_first(calls);
            self.pay((calls.len() - rest.len()) * WORD + calls[0].name.len());
            returned = self.run_one(&clauses);
            calls = rest;
        }
        self.depth -= 1;
        returned
    }

    fn run_one(&mut self, clauses: &[Clause]) -> bool {
        let (call, body) = clauses[0];
        if call.name == "if" {
            let words = call.arguments.iter().map(|it| it.text.trim_matches(['$', '{', '}']));
            let deciding = Vec::from_iter(words.filter(|it| self.declared.contains(*it)).map(String::from));
            let outer = (!deciding.is_empty()).then(|| std::mem::replace(&mut self.deciding, deciding));
            let returned = self.branch(clauses);
            outer.into_iter().for_each(|outer| self.deciding = outer);
            return returned;
        }
        let words: Vec<String> = self.evaluate(&call.arguments).into_iter().map(|it| it.text).collect();
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        match (call.name.as_str(), &words[..]) {
            ("return", _) => return true,
            ("while", _) => return self.run(body),
            ("foreach", [variable, items @ ..]) => {
                return self.items(items).iter().any(|item| {
                    self.set(variable, item);
                    self.run(body)
                });
            }
            (kind @ ("function" | "macro"), [name, parameters @ ..]) => {
                let texts =
                    body.iter().flat_map(|call| call.arguments.iter().map(|it| &it.text).chain([&call.name]));
                self.pay(texts.map(|text| WORD + text.len()).sum());
                let parameters = parameters.iter().map(|it| (*it).to_owned()).collect();
                let routine = Routine { parameters, body: body.to_vec(), has_scope: kind == "function" };
                self.routines.insert(name.to_lowercase(), Rc::new(routine));
            }
            (name, _) => match self.routines.get(name).cloned() {
                Some(routine) if routine.has_scope => self.within_scope(|this| this.call(&routine, &words)),
                Some(routine) => self.call(&routine, &words),
                None => self.command(name, &words),
            },
        }
        false
    }

    fn items(&mut self, words: &[&str]) -> Vec<String> {
        match words {
            ["RANGE", ..] => vec![UNKNOWN.to_owned()],
            ["IN", "LISTS", lists @ ..] => {
                let lists: Vec<String> = lists.iter().filter_map(|name| self.get(name)).collect();
                let items = lists.iter().flat_map(|list| list.split_terminator(';'));
                items.take_while(|_| self.pay(WORD)).map(str::to_owned).collect()
            }
            ["IN", "ITEMS", items @ ..] | items => items.iter().map(|it| (*it).to_owned()).collect(),
        }
    }

    fn call(&mut self, routine: &Routine, words: &[&str]) {
        routine.parameters.iter().zip(words).for_each(|(name, value)| self.set(name, value));
        words.iter().enumerate().for_each(|(index, value)| self.set(&format!("ARGV{index}"), value));
        self.set("ARGV", &words.join(";"));
        self.set("ARGN", &words.get(routine.parameters.len()..).unwrap_or_default().join(";"));
        self.run(&routine.body);
    }

    fn branch(&mut self, clauses: &[Clause]) -> bool {
        for (index, (call, body)) in clauses.iter().enumerate() {
            let condition = self.evaluate(&call.arguments);
            match if call.name == "else" { Some(true) } else { self.test(&condition) } {
                Some(true) => return self.run(body),
                Some(false) => {}
                None => return self.take_both(body, &clauses[index + 1..]),
            }
        }
        false
    }

    /// Runs `body` and the `others` from the same start, and keeps what they agree on.
    fn take_both(&mut self, body: &[Call], others: &[Clause]) -> bool {
        let reached = std::mem::replace(&mut self.reached, Reached::Perhaps);
        let (body_returned, one) = self.apart(|this| this.run(body));
        self.depth += 1;
        let (others_returned, other) = self.apart(|this| this.depth < MAX_DEPTH && this.branch(others));
        self.depth -= 1;
        self.reached = reached;
        for name in one.keys().chain(other.keys().filter(|name| !one.contains_key(*name))) {
            let plain = name.trim_start_matches(PARENT);
            let before = self.variables.get(name).or(self.variables.get(plain));
            let [one, other] = [&one, &other].map(|changes| {
                let value = changes.get(name).map_or(before, Option::as_ref);
                value.or(self.cache.get(plain)).map_or("", String::as_str)
            });
            self.pay(2 * (one.len() + other.len()));
            self.set(name, &either(one, other));
        }
        body_returned && others_returned
    }
}

/// Gives the first call or block of `calls`, which are not empty, and what follows it.
fn split_first(calls: &[Call]) -> (Vec<Clause<'_>>, &[Call]) {
    let (mut clauses, mut start, mut open) = (Vec::new(), 0, 0);
    for (index, call) in calls.iter().enumerate() {
        let name = call.name.as_str();
        if BLOCKS.contains(&name) {
            open += 1;
        } else if open == 0 {
            return (vec![(call, &[])], &calls[1..]);
        } else if name.strip_prefix("end").is_some_and(|block| BLOCKS.contains(&block)) {
            open -= 1;
        }
        if open == 0 || open == 1 && ["elseif", "else"].contains(&name) {
            clauses.push((&calls[start], &calls[start + 1..index]));
            start = index;
        }
        if open == 0 {
            return (clauses, &calls[index + 1..]);
        }
    }
    clauses.push((&calls[start], &calls[start + 1..]));
    (clauses, &[])
}
