//! Bounds the time and the memory that any CMake files can take. Whatever copies, scans or keeps text pays.

use std::cell::Cell;

/// The unit is one byte that is copied. These are the prices of what takes longer.
pub const WORD: usize = 64;
pub const SYSTEM_CALL: usize = 30 * WORD;
/// For one configure, and for all that `init` tries.
const EACH: usize = 16_000_000;
const TOTAL: usize = 8 * EACH;

#[derive(Default)]
pub struct Budget {
    spent: Cell<usize>,
    limit: Cell<usize>,
    ran_out: Cell<bool>,
}

impl Budget {
    /// Starts a configure, if all before it were paid for and a whole one still can be.
    pub fn renew(&self) -> bool {
        self.limit.set(if !self.ran_out() && self.spent.get() + EACH <= TOTAL {
            self.spent.get() + EACH
        } else {
            0
        });
        self.pay(1)
    }

    /// Whether the work may go on.
    pub fn pay(&self, price: usize) -> bool {
        self.spent.set(self.spent.get().saturating_add(price).min(TOTAL + 1));
        let is_paid = self.spent.get() <= self.limit.get();
        self.ran_out.set(self.ran_out.get() || !is_paid);
        is_paid
    }

    pub fn ran_out(&self) -> bool {
        self.ran_out.get()
    }
}
