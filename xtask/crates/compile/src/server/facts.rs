//! Answers that one launcher works out for all: a compiler's digest, the result of its probe.

use std::collections::HashMap;
use std::sync::{Condvar, Mutex};

use serde_json::Value;

#[derive(Default)]
pub struct Facts {
    /// A value is `None` while someone is finding out.
    known: Mutex<HashMap<String, Option<Value>>>,
    changed: Condvar,
}

/// The duty to find something out. Dropped unanswered, it passes to the next who asks.
pub struct Claim<'a> {
    facts: &'a Facts,
    pub subject: String,
}

impl Facts {
    pub fn recall(&self, subject: String) -> Result<Value, Claim<'_>> {
        let known = self.known.lock().unwrap();
        let mut known = self.changed.wait_while(known, |it| it.get(&subject) == Some(&None)).unwrap();
        known.entry(subject.clone()).or_default().clone().ok_or_else(|| Claim { facts: self, subject })
    }

    /// Gives the claim only to the first who asks, and makes nobody wait.
    pub fn claim(&self, subject: String) -> Option<Claim<'_>> {
        let mut known = self.known.lock().unwrap();
        let is_first = !known.contains_key(&subject);
        known.entry(subject.clone()).or_default();
        is_first.then(|| Claim { facts: self, subject })
    }
}

impl Claim<'_> {
    pub fn answer(self, value: Value) {
        self.facts.known.lock().unwrap().insert(self.subject.clone(), Some(value));
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut known = self.facts.known.lock().unwrap();
        if known.get(&self.subject) == Some(&None) {
            known.remove(&self.subject);
        }
        self.facts.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dropped_claim_passes_on_and_an_answer_stays() {
        let facts = Facts::default();
        let first = facts.recall("x".into()).unwrap_err();
        std::thread::scope(|scope| {
            scope.spawn(|| facts.recall("x".into()).unwrap_err().answer("42".into()));
            drop(first);
        });
        assert_eq!(facts.recall("x".into()).ok(), Some("42".into()));
    }
}
