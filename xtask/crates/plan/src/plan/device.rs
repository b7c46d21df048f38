//! What a target compiles for.

use hipwheel_formats::rocm::{Architecture, Backend, RocmRelease};
use serde::ser::{Serialize, SerializeStruct, Serializer};

#[derive(Debug, Clone, PartialEq)]
pub enum Device {
    Cpu,
    Hip {
        release: RocmRelease,
        gpus: Vec<Architecture>,
    },
    /// With no GPUs listed, the project chooses them.
    Cuda {
        gpus: Vec<Architecture>,
    },
}

impl Device {
    pub fn backend(&self) -> Backend {
        match self {
            Self::Cpu => Backend::Cpu,
            Self::Hip { .. } => Backend::Hip,
            Self::Cuda { .. } => Backend::Cuda,
        }
    }

    pub fn release(&self) -> Option<RocmRelease> {
        match self {
            Self::Hip { release, .. } => Some(*release),
            Self::Cpu | Self::Cuda { .. } => None,
        }
    }

    pub fn gpus(&self) -> &[Architecture] {
        match self {
            Self::Hip { gpus, .. } | Self::Cuda { gpus } => gpus,
            Self::Cpu => &[],
        }
    }

    /// Gives the same back end and release, for other GPUs.
    pub(crate) fn with_gpus(&self, gpus: Vec<Architecture>) -> Self {
        match *self {
            Self::Cpu => Self::Cpu,
            Self::Hip { release, .. } => Self::Hip { release, gpus },
            Self::Cuda { .. } => Self::Cuda { gpus },
        }
    }
}

/// `plan --json` shows all three keys for every target.
impl Serialize for Device {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut keys = serializer.serialize_struct("Device", 3)?;
        keys.serialize_field("backend", &self.backend())?;
        keys.serialize_field("rocm", &self.release())?;
        keys.serialize_field("architectures", self.gpus())?;
        keys.end()
    }
}
