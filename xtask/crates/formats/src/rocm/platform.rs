use std::fmt;
use std::str::FromStr;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Os {
    Linux,
    Windows,
}

impl Os {
    pub const HOST: Self = if cfg!(windows) { Self::Windows } else { Self::Linux };
}

impl FromStr for Os {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "linux" => Ok(Self::Linux),
            "windows" => Ok(Self::Windows),
            "" => Err("the OS is empty; expected `Linux` or `Windows`".into()),
            _ => Err(format!("`{text}` is not a supported OS; expected `Linux` or `Windows`")),
        }
    }
}

impl fmt::Display for Os {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Linux => "Linux",
            Self::Windows => "Windows",
        })
    }
}

hipwheel_support::serde_as_text!(Os, "`Linux` or `Windows`");

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Backend {
    #[default]
    Hip,
    Cuda,
    Cpu,
}

impl Backend {
    pub const ALL: [Self; 3] = [Self::Hip, Self::Cuda, Self::Cpu];
}

impl FromStr for Backend {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = |backend: &Self| backend.to_string().eq_ignore_ascii_case(text.trim());
        Self::ALL
            .into_iter()
            .find(known)
            .ok_or_else(|| format!("`{text}` is not a back end; expected `hip`, `cuda` or `cpu`"))
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Hip => "hip",
            Self::Cuda => "cuda",
            Self::Cpu => "cpu",
        })
    }
}

hipwheel_support::serde_as_text!(Backend, "`hip`, `cuda` or `cpu`");
