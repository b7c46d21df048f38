//! Data that follows a program's ELF image, such as an archive that it unpacks. Editors drop it or bury it.

use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use hipwheel_formats::binary::Spool;
use hipwheel_support::error::Hint;

/// This is how much of the data's end is searched for its own position.
const FOOTER: u64 = 4096;

/// Writes the first `start` bytes of `input`, which are its image, to `image`.
pub(crate) fn copy_image(input: &Path, start: u64, image: &Path) -> Result<()> {
    io::copy(&mut Spool::open(input)?.region().part(0, start)?, &mut fs_err::File::create(image)?)?;
    Ok(())
}

/// Appends to `edited` what `input` has from `start` on. A program finds that from the end of its file, from the
/// end of its section headers, or by an offset that the data holds. Only the first two survive a move.
pub fn restore(input: &Path, start: u64, edited: &Path) -> Result<()> {
    let (old, new) = (Spool::open(input)?, Spool::open(edited)?);
    let (mut data, image) = (old.region().after(start)?, new.region());
    let mut file = fs_err::OpenOptions::new().write(true).open(edited)?;
    if image.size() != start {
        let footer = data.after(data.size().saturating_sub(FOOTER))?.head(FOOTER)?;
        let short = start as u32;
        let offsets = [&short.to_le_bytes()[..], &short.to_be_bytes(), start.to_string().as_bytes()]
            .map(<[u8]>::to_vec);
        ensure!(
            offsets.iter().all(|offset| memchr::memmem::find(&footer, offset).is_none()),
            anyhow!("its appended data holds its own position in the file, which the edit would move")
                .hint("link the libraries that it needs statically, or list them as provided")
        );
        // `e_shoff` is at 40, and `e_shnum` at 60.
        let header = image.head(64)?;
        let offset = u64::from_le_bytes(header[40..48].try_into()?);
        let size = u64::from(u16::from_le_bytes(header[60..62].try_into()?)) * 64;
        if offset + size != image.size() {
            let end = file.seek(SeekFrom::Start(image.size().next_multiple_of(8)))?;
            io::copy(&mut image.part(offset, size)?, &mut file)?;
            file.seek(SeekFrom::Start(40))?;
            file.write_all(&end.to_le_bytes())?;
        }
    }
    file.seek(SeekFrom::End(0))?;
    io::copy(&mut data, &mut file)?;
    Ok(())
}
