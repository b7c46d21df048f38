//! Any bytes are read or refused: no panic, no hang and no runaway memory.
//! docs/architecture.md says how to run this.

use hipwheel_formats::binary::{BinaryKind, Depth, Reading};

pub fn read_at_each_depth(kind: BinaryKind, bytes: &[u8]) {
    let read = |depth| kind.read(bytes.into(), &Reading::new(depth, 0)).map(|it| it.code().architectures());
    if let Ok(checked) = read(Depth::Full) {
        for depth in [Depth::Listing, Depth::Kernels] {
            assert_eq!(read(depth).expect("what the audit reads, inspect reads"), checked);
        }
    }
}
