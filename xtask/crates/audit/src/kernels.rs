//! Each kernel's resources: the data behind `inspect --kernels`, and its text. A test gets its list of kernels here.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use hipwheel_formats::binary::{Depth, DeviceCode, demangle, in_gpu_order};
use hipwheel_formats::provided;
use hipwheel_formats::rocm::GpuTarget;
use hipwheel_support::error::Hint;
use serde::{Serialize, Serializer};

use crate::units::{Source, Unit};
use crate::wheel::{Body, Wheel};

/// This limits the bytes of the names in one listing. One name can take kilobytes, and is listed for each GPU.
const MAX_TEXT: usize = 512 << 20;

/// One kernel on one GPU.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Row {
    #[serde(serialize_with = "as_text")]
    pub name: Arc<str>,
    #[serde(serialize_with = "as_text")]
    pub symbol: Arc<str>,
    /// This is the place of `architecture` among the file's, oldest GPU first.
    #[serde(skip)]
    rank: usize,
    pub architecture: String,
    pub vgprs: u32,
    pub agprs: u32,
    pub sgprs: u32,
    pub lds: u32,
    pub scratch: u32,
    pub dynamic_stack: bool,
    /// This is the sum of the next two.
    pub spills: u32,
    pub vgpr_spills: u32,
    pub sgpr_spills: u32,
    pub wave_size: u32,
    pub hostcall: bool,
}

fn as_text<S: Serializer>(text: &Arc<str>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(text)
}

/// Chooses kernels, and names each symbol once.
#[derive(Debug)]
pub struct Lister {
    /// It is in lower case.
    filter: String,
    gpus: Vec<GpuTarget>,
    /// The name is `None` for a symbol that the filter refuses.
    names: HashMap<Arc<str>, Option<Arc<str>>>,
    spent: usize,
}

impl Lister {
    /// A kernel is listed if its name or symbol contains `filter`, and its code runs on one of `gpus`, if any.
    pub fn new(filter: &str, gpus: Vec<GpuTarget>) -> Self {
        Self { filter: filter.to_lowercase(), gpus, names: HashMap::new(), spent: 0 }
    }

    /// Lists the kernels by name, and then oldest GPU first. A template's instance that many bundles hold is listed
    /// once.
    pub fn rows(&mut self, code: &DeviceCode) -> Result<Vec<Row>> {
        let order = in_gpu_order(code.code_objects().map(|object| object.architecture.as_str()));
        let mut rows = Vec::new();
        for object in code.code_objects() {
            let target = object.architecture.parse::<GpuTarget>();
            let runs_on = |gpu| target.as_ref().is_ok_and(|target| target.may_run_on(gpu));
            if !self.gpus.is_empty() && !self.gpus.iter().any(runs_on) {
                continue;
            }
            let rank = order.iter().position(|id| *id == object.architecture).unwrap_or_default();
            for kernel in &object.kernels {
                let Some(name) = self.name(&kernel.symbol)? else { continue };
                rows.push(Row {
                    name,
                    symbol: kernel.symbol.clone(),
                    rank,
                    architecture: object.architecture.clone(),
                    vgprs: kernel.vgprs,
                    agprs: kernel.agprs,
                    sgprs: kernel.sgprs,
                    lds: kernel.lds,
                    scratch: kernel.scratch,
                    dynamic_stack: kernel.dynamic_stack,
                    spills: kernel.vgpr_spills.saturating_add(kernel.sgpr_spills),
                    vgpr_spills: kernel.vgpr_spills,
                    sgpr_spills: kernel.sgpr_spills,
                    wave_size: kernel.wave_size,
                    hostcall: kernel.hostcall,
                });
            }
        }
        rows.sort();
        rows.dedup();
        Ok(rows)
    }

    fn name(&mut self, symbol: &Arc<str>) -> Result<Option<Arc<str>>> {
        let name = self.names.entry(symbol.clone()).or_insert_with(|| {
            let name = demangle(symbol);
            let matches = |text: &str| self.filter.is_empty() || text.to_lowercase().contains(&self.filter);
            (matches(&name) || matches(symbol)).then(|| name.into())
        });
        self.spent += name.as_ref().map_or(0, |name| name.len() + symbol.len() + 300);
        if self.spent > MAX_TEXT {
            let error = anyhow!("the list of kernels is longer than the limit of 512 MiB");
            return Err(error.hint("choose some with --filter or --arch"));
        }
        Ok(name.clone())
    }
}

/// The kernels that a wheel has for one GPU, without those of the ROCm libraries that it carries.
pub struct OwnKernels {
    pub symbols: BTreeSet<Arc<str>>,
    /// The wheel may compile or unpack others when it runs.
    pub may_have_more: bool,
}

impl OwnKernels {
    /// Only the members whose path is `wanted` count.
    pub fn of_wheel(path: &Path, gpu: &GpuTarget, wanted: &(dyn Fn(&str) -> bool + Sync)) -> Result<Self> {
        // What cannot be read is the audit's to report.
        let wheel = Wheel::read_some(path, Depth::Kernels, wanted)?;
        let units = Unit::all_of(&wheel);
        let own = units.iter().filter(|unit| !matches!(unit.source, Source::KernelFiles(_)));
        let files =
            own.flat_map(|unit| &unit.files).filter(|file| !provided::is_copy_of_rocm(file.file_name()));
        let objects = files.filter_map(|file| file.code()).flat_map(DeviceCode::code_objects);
        let for_gpu =
            objects.filter(|it| it.architecture.parse().is_ok_and(|it: GpuTarget| it.may_run_on(gpu)));
        let symbols = BTreeSet::from_iter(for_gpu.flat_map(|it| &it.kernels).map(|it| it.symbol.clone()));

        let has_loose_code = units.iter().any(|unit| unit.source == Source::Loose);
        let makes_more = wheel.libraries().any(|(member, binary)| {
            !provided::is_copy_of_rocm(member.file_name())
                && (binary.symbols.imports_any("hiprtc") || (binary.loads_device_code() && !has_loose_code))
        });
        let is_unread = wheel.members.iter().any(|member| matches!(member.body, Body::Unreadable(_)));
        Ok(Self { may_have_more: symbols.is_empty() || makes_more || is_unread, symbols })
    }
}

/// One file's kernels, a line for each kernel and GPU.
pub struct Table<'a>(pub &'a [Row]);

impl fmt::Display for Table<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let margin = self.0.iter().map(|row| row.architecture.len()).fold(3, usize::max);
        let mut line = |gpu: &str, cells: [String; 8], name: &str| {
            write!(f, "\n  {gpu:margin$}")?;
            cells
                .iter()
                .zip([7, 7, 7, 7, 9, 8, 6, 10])
                .try_for_each(|(cell, width)| write!(f, "{cell:>width$}"))?;
            write!(f, "  {name}")
        };
        let titles = ["VGPRs", "AGPRs", "SGPRs", "LDS", "scratch", "spills", "wave", "hostcall"];
        line("GPU", titles.map(String::from), "kernel")?;
        for row in self.0 {
            let [vgprs, agprs, sgprs, lds, spills, wave] =
                [row.vgprs, row.agprs, row.sgprs, row.lds, row.spills, row.wave_size]
                    .map(|it| it.to_string());
            let scratch = format!("{}{}", row.scratch, if row.dynamic_stack { "+" } else { "" });
            let hostcall = if row.hostcall { "yes" } else { "no" }.to_owned();
            line(&row.architecture, [vgprs, agprs, sgprs, lds, scratch, spills, wave, hostcall], &row.name)?;
        }
        Ok(())
    }
}
