use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use hipwheel_support::text::did_you_mean;

/// These are the processors that some LLVM release knows. The list serves suggestions only: the compiler has the last
/// word.
const KNOWN: &str = "gfx700 gfx701 gfx702 gfx801 gfx802 gfx803 gfx805 gfx810 gfx900 gfx902 gfx904 gfx906 gfx908 \
    gfx909 gfx90a gfx90c gfx942 gfx940 gfx941 gfx950 gfx1100 gfx1101 gfx1102 gfx1103 gfx1010 gfx1011 gfx1012 \
    gfx1013 gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036 gfx1150 gfx1151 gfx1152 gfx1153 gfx1200 \
    gfx1201 gfx1250 gfx1251 gfx9-generic gfx9-4-generic gfx10-1-generic gfx10-3-generic gfx11-generic \
    gfx12-generic amdgcnspirv";

/// This has the processors that each generic target's code runs on.
const GENERIC: [(&str, &str); 6] = [
    ("gfx9-generic", "gfx900 gfx902 gfx904 gfx906 gfx909 gfx90c"),
    ("gfx9-4-generic", "gfx942 gfx950"),
    ("gfx10-1-generic", "gfx1010 gfx1011 gfx1012 gfx1013"),
    ("gfx10-3-generic", "gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036"),
    ("gfx11-generic", "gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153"),
    ("gfx12-generic", "gfx1200 gfx1201"),
];

/// How far some device code serves a GPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Coverage {
    None,
    /// It does so only under some settings of the features that the GPU's id leaves out.
    Partial,
    Full,
}

/// An AMD processor with optional features: `gfx90a:sramecc+:xnack-`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GpuTarget {
    processor: String,
    features: BTreeMap<String, bool>,
}

impl GpuTarget {
    pub fn processor(&self) -> &str {
        &self.processor
    }

    /// A feature that is left out matches either setting.
    pub fn features(&self) -> &BTreeMap<String, bool> {
        &self.features
    }

    /// Gives the GPUs that code for this target runs on: a generic target's members, or else itself.
    pub fn members(&self) -> Vec<Self> {
        let family = GENERIC.iter().find(|(name, _)| *name == self.processor);
        let processors = family.map_or(self.processor.as_str(), |(_, members)| members).split(' ');
        processors.map(|name| Self { processor: name.to_owned(), features: self.features.clone() }).collect()
    }

    /// Tells whether code for this target can run on `gpu`, under some setting of the features that `gpu` leaves out.
    pub fn may_run_on(&self, gpu: &Self) -> bool {
        (self.processor == gpu.processor || self.members().iter().any(|it| it.processor == gpu.processor))
            && self.features.iter().all(|(name, on)| gpu.features.get(name).is_none_or(|set| set == on))
    }

    /// Tells how far code for the target ids in `code` serves this GPU.
    pub fn coverage(&self, code: impl IntoIterator<Item = impl AsRef<str>>) -> Coverage {
        let parsed = code.into_iter().filter_map(|id| id.as_ref().parse::<Self>().ok());
        let code: Vec<Self> = parsed.filter(|target| target.may_run_on(self)).collect();
        let served = |(sramecc, xnack): (bool, bool)| {
            let mut features = BTreeMap::from([("sramecc".to_owned(), sramecc), ("xnack".to_owned(), xnack)]);
            features.extend(self.features.clone());
            let gpu = Self { processor: self.processor.clone(), features };
            code.iter().any(|target| target.may_run_on(&gpu))
        };
        if code.is_empty() {
            Coverage::None
        } else if [(false, false), (false, true), (true, false), (true, true)].into_iter().all(served) {
            Coverage::Full
        } else {
            Coverage::Partial
        }
    }

    /// Gives what to tell the user about a well-formed name that no known GPU has.
    pub fn warning(&self) -> Option<String> {
        let name = &self.processor;
        (!KNOWN.split(' ').any(|known| known == name)).then(|| {
            let suggestion = did_you_mean(name, KNOWN.split(' '));
            format!(
                "`{name}` is no architecture that hipwheel knows, so the compiler will be asked{suggestion}"
            )
        })
    }
}

/// Gives a target id without its features: `gfx90a` for `gfx90a:xnack-`.
pub fn processor(id: &str) -> &str {
    id.split(':').next().unwrap_or(id)
}

/// Gives a target id's major version, minor version and stepping: `[9, 0, 10]` for gfx90a. A generic target has none.
pub fn gfx_version(id: &str) -> Option<[u8; 3]> {
    let digits = processor(id).strip_prefix("gfx")?;
    let (major, rest) = digits.split_at_checked(digits.len().checked_sub(2)?)?;
    let rest = u8::from_str_radix(rest, 16).ok()?;
    Some([major.parse().ok()?, rest / 16, rest % 16])
}

/// Tells whether a name is `gfx`, a major version, and then a minor digit and a stepping, or `-generic`.
fn is_well_formed(processor: &str) -> bool {
    let Some(rest) = processor.strip_prefix("gfx").filter(|rest| rest.is_ascii()) else {
        return processor == "amdgcnspirv";
    };
    let is_major = |text: &str| (6..20).any(|major| major.to_string() == text);
    match rest.strip_suffix("-generic").map(|family| family.split_once('-').unwrap_or((family, "0"))) {
        Some((major, minor)) => is_major(major) && matches!(minor.as_bytes(), [b'0'..=b'9']),
        None => {
            let (major, tail) = rest.split_at(rest.len().saturating_sub(2));
            is_major(major) && matches!(tail.as_bytes(), [b'0'..=b'9', b'0'..=b'9' | b'a'..=b'f'])
        }
    }
}

impl FromStr for GpuTarget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let id = text.trim().to_lowercase();
        let mut parts = id.split(':');
        let processor = parts.next().unwrap_or_default();
        match processor {
            "native" => Err("`native` needs a GPU and differs between machines; list the architectures")?,
            "gfx000" => Err("`gfx000` is the CPU's line in rocm_agent_enumerator, not a GPU; remove it")?,
            _ if !is_well_formed(processor) => Err(format!(
                "`{text}` is not a GPU architecture such as gfx90a or gfx1100{}",
                did_you_mean(processor, KNOWN.split(' '))
            ))?,
            _ => {}
        }
        let mut features = BTreeMap::new();
        for feature in parts {
            let name = feature.strip_suffix(['+', '-']).filter(|name| ["sramecc", "xnack"].contains(name));
            let name = name.ok_or_else(|| {
                format!(
                    "`{feature}` in `{text}` is not a feature; expected sramecc+, sramecc-, xnack+ or xnack-"
                )
            })?;
            if features.insert(name.to_owned(), feature.ends_with('+')).is_some() {
                return Err(format!("`{text}` sets {name} twice"));
            }
        }
        Ok(Self { processor: processor.to_owned(), features })
    }
}

impl fmt::Display for GpuTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.processor)?;
        self.features.iter().try_for_each(|(name, on)| write!(f, ":{name}{}", if *on { '+' } else { '-' }))
    }
}

hipwheel_support::serde_as_text!(GpuTarget, "a GPU architecture such as gfx90a");

/// One entry of a target's list.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Architecture {
    Amd(GpuTarget),
    /// It is spelled as `CMAKE_CUDA_ARCHITECTURES` takes it: `80`, `90a`, `120-real`.
    Nvidia(String),
}

impl Architecture {
    pub fn amd(&self) -> Option<&GpuTarget> {
        match self {
            Self::Amd(gpu) => Some(gpu),
            Self::Nvidia(_) => None,
        }
    }
}

impl FromStr for Architecture {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        let id = lower.strip_prefix("sm_").unwrap_or(&lower);
        let rest = id.trim_start_matches(|c: char| c.is_ascii_digit());
        let kind = rest.strip_prefix(['a', 'f']).unwrap_or(rest);
        if matches!(id.len() - rest.len(), 2 | 3) && ["", "-real", "-virtual"].contains(&kind) {
            return Ok(Self::Nvidia(id.to_owned()));
        }
        text.parse().map(Self::Amd)
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Amd(gpu) => gpu.fmt(f),
            Self::Nvidia(id) => f.write_str(id),
        }
    }
}

hipwheel_support::serde_as_text!(Architecture, "a GPU architecture such as gfx90a");

/// Drops repeats, and refuses what clang does: one processor both with and without a feature.
pub fn unique_architectures(
    all: impl IntoIterator<Item = Architecture>,
) -> Result<Vec<Architecture>, String> {
    let mut list: Vec<Architecture> = Vec::new();
    for next in all {
        if let Some(gpu) = next.amd() {
            let mut siblings =
                list.iter().filter_map(Architecture::amd).filter(|it| it.processor == gpu.processor);
            if let Some(other) = siblings.find(|other| !other.features.keys().eq(gpu.features.keys())) {
                return Err(format!(
                    "one list cannot hold both `{other}` and `{gpu}`: a feature that is left out already matches \
                     either setting"
                ));
            }
        }
        if !list.contains(&next) {
            list.push(next);
        }
    }
    Ok(list)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(text: &str) -> Result<String, String> {
        let parsed = text.split(' ').map(str::parse).collect::<Result<Vec<_>, _>>()?;
        Ok(hipwheel_support::text::join(unique_architectures(parsed)?, " "))
    }

    #[test]
    fn lists_are_canonical() {
        assert_eq!(list("GFX1100 gfx1100 gfx90a:xnack-:sramecc+").unwrap(), "gfx1100 gfx90a:sramecc+:xnack-");
        assert_eq!(list("gfx90a:xnack- gfx90a:xnack+").unwrap(), "gfx90a:xnack- gfx90a:xnack+");
        assert_eq!(list("sm_80 90a 120-real").unwrap(), "80 90a 120-real");
        assert_eq!(list(KNOWN).unwrap(), KNOWN);
    }

    #[test]
    fn coverage_follows_features_and_generic_targets() {
        for (gpu, code, expected) in [
            ("gfx90a:xnack-", "gfx90a", Coverage::Full),
            ("gfx90a:sramecc+:xnack-", "gfx90a:xnack-", Coverage::Full),
            ("gfx90a:xnack+", "gfx90a:xnack-", Coverage::None),
            ("gfx90a", "gfx90a:xnack-", Coverage::Partial),
            ("gfx90a", "gfx90a:xnack- gfx90a:xnack+", Coverage::Full),
            ("gfx1151", "gfx11-generic", Coverage::Full),
            ("gfx90a", "gfx9-generic gfx9-4-generic amdgcnspirv", Coverage::None),
            ("gfx11-generic", "gfx1100", Coverage::None),
            ("gfx11-generic", "gfx11-generic", Coverage::Full),
            ("gfx1101", "gfx1100", Coverage::None),
        ] {
            assert_eq!(
                gpu.parse::<GpuTarget>().unwrap().coverage(code.split(' ')),
                expected,
                "{gpu} by {code}"
            );
        }
    }

    #[test]
    fn a_version_is_read_from_a_target_id() {
        assert_eq!(["gfx90a:xnack-", "gfx1153"].map(gfx_version), [Some([9, 0, 10]), Some([11, 5, 3])]);
        assert_eq!(["gfx11-generic", "amdgcnspirv", "gfx9", "gfxé1"].map(gfx_version), [None; 4]);
    }

    #[test]
    fn each_fault_is_named() {
        for (text, cause) in [
            ("native", "needs a GPU"),
            ("gfx000", "CPU's line"),
            ("gfx11000", "did you mean `gfx1100`"),
            ("gfx110", "did you mean `gfx1100`"),
            ("gxf90a", "did you mean `gfx90a`"),
            ("gfxé1", "not a GPU architecture"),
            ("gfx90a:xnack", "not a feature"),
            ("gfx90a:xnack+:xnack-", "twice"),
            ("gfx90a gfx90a:xnack-", "cannot hold both"),
        ] {
            assert!(list(text).unwrap_err().contains(cause), "{text}");
        }
    }
}
