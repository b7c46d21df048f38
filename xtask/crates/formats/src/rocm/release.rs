use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

/// A ROCm SDK release, such as 7.2 or 7.2.4. It compares as numbers, with a missing patch as 0.
#[derive(Debug, Clone, Copy)]
pub struct RocmRelease {
    major: u16,
    minor: u16,
    patch: Option<u16>,
}

impl RocmRelease {
    /// Gives the release without its patch: 7.2 for 7.2.4.
    pub fn series(self) -> Self {
        Self { patch: None, ..self }
    }

    /// Gives it with three parts: 7.14.0 for 7.14.
    pub fn with_patch(self) -> Self {
        Self { patch: self.patch.or(Some(0)), ..self }
    }

    /// Tells whether `other` is this release or, where this one names no patch, any of its patches.
    pub fn includes(self, other: Self) -> bool {
        match self.patch {
            Some(_) => self == other,
            None => (self.major, self.minor) == (other.major, other.minor),
        }
    }

    /// Reads what an SDK says of itself, which may go on after the numbers (`6.1.1-9999`, `7.14.0a2026`).
    pub fn from_sdk(text: &str) -> Option<Self> {
        let numbers = text.trim().split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
        numbers.split('.').filter(|part| !part.is_empty()).take(3).collect::<Vec<_>>().join(".").parse().ok()
    }
}

impl FromStr for RocmRelease {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |part: &str| part.parse::<u16>().ok().filter(|number| number.to_string() == part);
        match text.trim().split('.').map(number).collect::<Option<Vec<u16>>>().as_deref() {
            Some(&[major, minor]) => Ok(Self { major, minor, patch: None }),
            Some(&[major, minor, patch]) => Ok(Self { major, minor, patch: Some(patch) }),
            _ if text.trim().is_empty() => {
                Err("the ROCm release is empty; expected a dotted release such as 7.2 or 7.2.4".into())
            }
            _ => Err(format!("`{text}` is not a dotted ROCm release such as 7.2 or 7.2.4")),
        }
    }
}

impl fmt::Display for RocmRelease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)?;
        self.patch.map_or(Ok(()), |patch| write!(f, ".{patch}"))
    }
}

impl Ord for RocmRelease {
    fn cmp(&self, other: &Self) -> Ordering {
        let numbers = |release: &Self| (release.major, release.minor, release.patch.unwrap_or(0));
        numbers(self).cmp(&numbers(other))
    }
}

impl PartialOrd for RocmRelease {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for RocmRelease {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for RocmRelease {}

hipwheel_support::serde_as_text!(RocmRelease, "a dotted ROCm release such as 7.2.4");

/// Conditions that must all hold, such as `>=7.0, <7.14`.
#[derive(Debug, Clone)]
pub struct ReleaseRange(Vec<(&'static str, RocmRelease)>);

impl ReleaseRange {
    pub fn contains(&self, release: RocmRelease) -> bool {
        self.0.iter().all(|&(operator, bound)| match operator {
            ">=" => release >= bound,
            "<=" => release <= bound,
            ">" => release > bound,
            "<" => release < bound,
            "!=" => !bound.includes(release),
            _ => bound.includes(release),
        })
    }
}

impl FromStr for ReleaseRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = || format!("`{text}` is not a range of releases such as \">=7.0, <7.14\"");
        let mut conditions = Vec::new();
        let mut words = hipwheel_support::text::split_list(text);
        while let Some(word) = words.next() {
            let operator =
                [">=", "<=", "==", "!=", ">", "<", "="].into_iter().find(|sign| word.starts_with(sign));
            let operator = operator.unwrap_or("");
            let bound =
                Some(&word[operator.len()..]).filter(|rest| !rest.is_empty()).or_else(|| words.next());
            conditions.push((operator, bound.ok_or_else(wrong)?.parse().map_err(|_| wrong())?));
        }
        let range = Self(conditions);
        // A range that holds any release holds one of its bounds, or a neighbour of one.
        let neighbours = range.0.iter().flat_map(|&(_, bound)| {
            let next = RocmRelease { patch: Some(bound.patch.unwrap_or(0).saturating_add(1)), ..bound };
            [bound, next, RocmRelease { minor: bound.minor.saturating_add(1), patch: None, ..bound }]
        });
        let lowest = RocmRelease { major: 0, minor: 0, patch: None };
        match range.0.len() {
            0 | 17.. => Err(wrong()),
            _ if neighbours.chain([lowest]).any(|release| range.contains(release)) => Ok(range),
            _ => Err(format!("no release is in `{text}`: every condition must hold, and 7.2 is below 7.14")),
        }
    }
}

impl fmt::Display for ReleaseRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let conditions = self.0.iter().map(|(operator, bound)| format!("{operator}{bound}"));
        f.write_str(&hipwheel_support::text::join(conditions, ", "))
    }
}

hipwheel_support::serde_as_text!(ReleaseRange, "a range of releases such as \">=7.0, <7.14\"");

#[cfg(test)]
mod tests {
    use super::*;

    fn release(text: &str) -> RocmRelease {
        text.parse().unwrap()
    }

    #[test]
    fn releases_compare_as_numbers() {
        let ordered = ["6.4", "6.4.4", "7.2", "7.2.4", "7.2.10", "7.10", "7.14.0", "10.0"].map(release);
        assert!(ordered.is_sorted_by(|a, b| a < b));
        assert_eq!(release("7.14"), release("7.14.0"));
    }

    #[test]
    fn only_dotted_releases_parse() {
        for text in
            ["714", "7", "7.14.0rc1", "7.2.4.1", "", "7.", ".7", "7..2", "+7.2", "7.02", "v7.2", "7.99999"]
        {
            assert!(text.parse::<RocmRelease>().is_err(), "{text}");
        }
    }

    #[test]
    fn an_sdk_may_append_to_its_release() {
        for (text, expected) in
            [("6.1.1-9999\n", "6.1.1"), ("7.14.0a20260526", "7.14.0"), ("7.2.1.post1", "7.2.1")]
        {
            assert_eq!(RocmRelease::from_sdk(text), Some(release(expected)));
        }
        assert_eq!(RocmRelease::from_sdk("unknown"), None);
    }

    #[test]
    fn ranges_hold_every_condition() {
        for text in [">=7.0, <7.14", ">= 7.0 < 7.14", ">=7.0;<7.14"] {
            let range: ReleaseRange = text.parse().unwrap();
            let inside =
                ["6.4.4", "7.0", "7.2.4", "7.14.0", "10.0"].map(|text| range.contains(release(text)));
            assert_eq!(inside, [false, true, true, false, false], "{text}");
        }
        assert!("7.2".parse::<ReleaseRange>().unwrap().contains(release("7.2.4")));
        for text in ["", ">=", ">=7", "~7.2", ">=7.14, <7.2", "7.1, 7.2"] {
            assert!(text.parse::<ReleaseRange>().is_err(), "{text}");
        }
    }
}
