//! Finds what a shard compiles of one file.

use std::collections::BTreeSet;
use std::path::Path;

use hipwheel_support::files::sha256;

use super::command::amend::gpu_list;
use super::command::call::Call;
use crate::protocol::Welcome;
use crate::relatives::processor;
use crate::shard::{Part, Place, Shard};

/// Among more files than this, none is taken for dominant, since every launcher would have to ask for all the sizes.
const MOST_MEASURED: usize = 256;

/// A shard compiles all the C and C++ that it is asked for, since that may be a tool which makes sources.
pub fn of_call(call: &Call, welcome: &Welcome) -> Part {
    let Some((shard, place)) = welcome.shard.filter(|_| call.is_hip) else { return Part::All };
    let gpus = Vec::from_iter(call.arguments.iter().filter_map(|it| gpu_list(it)).map(String::from));
    shard.part(place.unwrap_or_else(|| place_in_folder(call, shard)), &gpus)
}

/// The driver may write a GPU's features in another order, and those of one processor stay together anyway.
pub fn is_among(gpu: &str, own: &[String]) -> bool {
    own.iter().any(|it| processor(it) == processor(gpu))
}

/// A backend has no list of its compiles. The files of the source's kind in its folder stand in for that, and each
/// folder starts with another shard.
fn place_in_folder(call: &Call, shard: Shard) -> Place {
    let source = Path::new(&call.folder).join(call.source());
    let listing = source.parent().and_then(|folder| std::fs::read_dir(folder).ok());
    let paths = listing.into_iter().flatten().flatten().map(|entry| entry.path());
    let alike = BTreeSet::from_iter(paths.filter(|path| path.extension() == source.extension()));
    let size = |path: &Path| path.metadata().map_or(0, |it| it.len());
    let total =
        if alike.len() > MOST_MEASURED { u64::MAX / 2 } else { alike.iter().map(|it| size(it)).sum() };
    let folder = sha256(call.object.rsplit_once('/').unwrap_or_default().0);
    Place {
        rank: usize::from_str_radix(&folder[..4], 16).unwrap_or(0) + alike.range(..source.clone()).count(),
        is_divided: shard.divides(size(&source), total, alike.len()),
    }
}
