//! The values of `test.gpus` and `test.timeout`. docs/testing.md describes them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use hipwheel_formats::rocm::GpuTarget;
use jiff::SignedDuration;

/// One real GPU. A generic target is not one, since it stands for several.
#[derive(Debug, Clone, PartialEq)]
pub struct Gpu(pub GpuTarget);

impl FromStr for Gpu {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let gpu: GpuTarget = text.parse()?;
        if gpu.processor().starts_with("gfx") && !gpu.processor().ends_with("-generic") {
            return Ok(Self(gpu));
        }
        Err(format!("`{text}` stands for several GPUs, and a test runs on one; name one, such as gfx1100"))
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

hipwheel_support::serde_as_text!(Gpu, "a GPU such as gfx942");

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TimeLimit(SignedDuration);

impl TimeLimit {
    pub fn duration(self) -> Duration {
        self.0.unsigned_abs()
    }
}

impl FromStr for TimeLimit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().parse::<SignedDuration>() {
            Ok(limit) if limit.is_positive() => Ok(Self(limit)),
            _ => Err(format!("`{text}` is not a time with its unit, such as 90s, 30m or 1h30m")),
        }
    }
}

impl fmt::Display for TimeLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", self.0)
    }
}

hipwheel_support::serde_as_text!(TimeLimit, "a time such as 30m");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_needs_a_unit_and_must_be_above_zero() {
        let seconds = |text: &str| text.parse::<TimeLimit>().ok().map(|limit| limit.duration().as_secs());
        for (text, expected) in
            [("90s", 90), ("30M", 1800), (" 1h30m", 5400), ("2 minutes", 120), ("1.5h", 5400)]
        {
            assert_eq!(seconds(text), Some(expected), "{text}");
        }
        for text in ["30", "0s", "-5m", "5m ago", "soon", "", "99999999999999999999h"] {
            assert_eq!(seconds(text), None, "{text}");
        }
    }
}
