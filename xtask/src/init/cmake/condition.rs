//! `if()` in three values: `None` is what only a real configure can tell.

use regex_automata::nfa::thompson::pikevm::PikeVM;

use super::budget::{SYSTEM_CALL, WORD};
use super::{Configure, SOURCE, UNKNOWN};
use hipwheel_formats::cmake::Argument;

/// This limits the words of a condition that is evaluated, and so also the depth of recursion.
const MAX_WORDS: usize = 200;

/// Gives the meaning of one of CMake's boolean constants.
pub fn truth(text: &str) -> Option<bool> {
    match text.to_uppercase().as_str() {
        "ON" | "YES" | "TRUE" | "Y" => Some(true),
        "OFF" | "NO" | "FALSE" | "N" | "IGNORE" | "" => Some(false),
        other if other.ends_with("NOTFOUND") => Some(false),
        other => other.parse::<i64>().ok().map(|number| number != 0),
    }
}

fn is_keyword(word: &Argument, keywords: &[&str]) -> bool {
    !word.quoted && keywords.contains(&word.text.as_str())
}

/// Gives the last `AND` or `OR` outside parentheses. CMake gives the two one rank, from the left.
fn last_connective(words: &[Argument]) -> Option<usize> {
    let mut open = 0;
    words.iter().rposition(|word| {
        open += i32::from(is_keyword(word, &[")"])) - i32::from(is_keyword(word, &["("]));
        open == 0 && is_keyword(word, &["AND", "OR"])
    })
}

impl Configure<'_> {
    pub(super) fn test(&mut self, words: &[Argument]) -> Option<bool> {
        if words.len() > MAX_WORDS || !self.pay(words.len() * WORD / 2) {
            return None;
        }
        if let Some(at) = last_connective(words) {
            let decisive = Some(words[at].text == "OR");
            let (left, right) = (self.test(&words[..at]), self.test(&words[at + 1..]));
            return if left == decisive || right == decisive { decisive } else { left.and(right) };
        }
        match words {
            [] => Some(false),
            [not, rest @ ..] if is_keyword(not, &["NOT"]) => self.test(rest).map(|holds| !holds),
            [open, inside @ .., _] if is_keyword(open, &["("]) => self.test(inside),
            [word] if word.text.contains(UNKNOWN) => None,
            [word] if word.quoted || truth(&word.text).is_some() => Some(truth(&word.text) == Some(true)),
            [variable] => {
                let value = self.get(&variable.text).unwrap_or_default();
                (value != UNKNOWN).then(|| truth(&value).unwrap_or(true))
            }
            [operator, operand] => self.test_one(&operator.text, &operand.text),
            [left, operator, right] => self.compare(left, &operator.text, right),
            _ => None,
        }
    }

    fn test_one(&mut self, operator: &str, operand: &str) -> Option<bool> {
        match operator {
            "DEFINED" if operand.starts_with("ENV{") => None,
            "DEFINED" => self.get(operand).map_or(Some(false), |value| (value != UNKNOWN).then_some(true)),
            "EXISTS" | "IS_DIRECTORY" if !operand.contains(UNKNOWN) && self.pay(SYSTEM_CALL) => {
                Some(self.files.folder.join(operand.strip_prefix(SOURCE)?.trim_start_matches('/')).exists())
            }
            _ => None,
        }
    }

    fn compare(&mut self, left: &Argument, operator: &str, right: &Argument) -> Option<bool> {
        // A bare word on the right is a value such as `hip`, and no input of the project's.
        if !left.quoted {
            self.get(&left.text);
        }
        let value = |word: &Argument| {
            let named = (!word.quoted).then(|| self.peek(&word.text)).flatten();
            Some(named.unwrap_or(&word.text).to_owned()).filter(|text| !text.contains(UNKNOWN))
        };
        match operator {
            "STREQUAL" | "EQUAL" => Some(value(left)? == value(right)?),
            "MATCHES" => {
                // CMake has no counted repetition, so the automaton is as small as the pattern.
                let (text, pattern) = (value(left)?, right.text.replace("\\\\", "\\").replace('{', "[{]"));
                self.pay(SYSTEM_CALL + pattern.len() * (4 * WORD + 16 * text.len())).then_some(())?;
                let bytes = regex_automata::util::syntax::Config::new().unicode(false).utf8(false);
                let regex = PikeVM::builder().syntax(bytes).build(&pattern).ok()?;
                Some(regex.is_match(&mut regex.create_cache(), &text))
            }
            "IN_LIST" => {
                let (item, list) = (value(left)?, value(right)?);
                self.pay(list.len() * WORD / 4);
                Some(list.split(';').any(|member| member == item))
            }
            _ => None,
        }
    }
}
