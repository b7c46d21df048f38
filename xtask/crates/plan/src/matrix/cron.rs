//! The value of `workflow.nightly`. GitHub ignores a whole workflow whose schedule it cannot read.

use std::fmt;
use std::str::FromStr;

const MONTHS: &str = "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC";
const WEEKDAYS: &str = "SUN MON TUE WED THU FRI SAT";
/// Each field has a name, a first and a last value, and perhaps words for its values.
const FIELDS: [(&str, usize, usize, &str); 5] = [
    ("minute", 0, 59, ""),
    ("hour", 0, 23, ""),
    ("day", 1, 31, ""),
    ("month", 1, 12, MONTHS),
    ("weekday", 0, 6, WEEKDAYS),
];

/// A schedule in UTC, in the five fields of POSIX cron.
#[derive(Debug, Clone, PartialEq)]
pub struct Cron(String);

impl FromStr for Cron {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let upper = text.to_uppercase();
        let fields = Vec::from_iter(upper.split_whitespace());
        if fields.len() != FIELDS.len() {
            return Err(format!(
                "`{}` is not a cron line of five fields, such as \"0 3 * * *\"",
                text.escape_debug()
            ));
        }
        for (field, (name, first, last, words)) in fields.iter().zip(FIELDS) {
            let value = |text: &str| {
                let named = words.split_whitespace().position(|word| word == text).map(|at| at + first);
                named.or(text.parse().ok()).filter(|it| (first..=last).contains(it))
            };
            let is_valid = |item: &str| {
                let (range, step) = item.split_once('/').unwrap_or((item, "1"));
                let (from, to) = range.split_once('-').unwrap_or((range, range));
                let has_values = range == "*" || value(from).zip(value(to)).is_some_and(|(a, b)| a <= b);
                has_values && step.parse::<u8>().is_ok_and(|step| step > 0)
            };
            if !field.split(',').all(is_valid) {
                return Err(format!("`{field}` is no {name} of a cron line; they go from {first} to {last}"));
            }
        }
        Ok(Self(fields.join(" ")))
    }
}

impl fmt::Display for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

hipwheel_support::serde_as_text!(Cron, "a cron line such as \"0 3 * * *\"");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_github_reads_is_a_schedule() {
        assert_eq!(
            " 5,35  1-5/2 * jan mon-Fri".parse::<Cron>().unwrap().to_string(),
            "5,35 1-5/2 * JAN MON-FRI"
        );
        for wrong in
            ["", "@daily", "true", "0 3 * *", "0 24 * * *", "0 3 0 * *", "*/0 * * * *", "0 3 * * 5-1"]
        {
            assert!(wrong.parse::<Cron>().is_err(), "{wrong}");
        }
    }
}
