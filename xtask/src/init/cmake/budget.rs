//! Bounds the time and the memory that any CMake files can take. Whatever copies, scans or keeps text pays.

use std::cell::Cell;

/// The unit is one byte that is copied. These are the prices of what takes longer.
pub const WORD: usize = 64;
pub const SYSTEM_CALL: usize = 30 * WORD;
/// These are the budgets for one configure, and for all that `init` tries.
const EACH: usize = 16_000_000;
const TOTAL: usize = 8 * EACH;

#[derive(Default)]
pub struct Budget {
    spent: Cell<usize>,
    limit: Cell<usize>,
    ran_out: Cell<bool>,
}

impl Budget {
    /// Starts a configure, if a whole one can still be paid for.
    pub fn renew(&self) -> bool {
        self.limit.set(if self.spent.get() + EACH <= TOTAL { self.spent.get() + EACH } else { 0 });
        self.pay(1)
    }

    /// Lets `work` spend most of what is left. So the files that follow a large vendored folder are still read.
    pub fn with_reserve(&self, work: impl FnOnce()) {
        let limit = self.limit.get();
        self.limit.set(limit - limit.saturating_sub(self.spent.get()) / 8);
        work();
        self.limit.set(limit);
    }

    /// Tells whether the work may go on.
    pub fn pay(&self, price: usize) -> bool {
        self.spent
            .set(self.spent.get().saturating_add(price).min(self.spent.get().max(self.limit.get() + 1)));
        let is_paid = self.spent.get() <= self.limit.get();
        self.ran_out.set(self.ran_out.get() || !is_paid);
        is_paid
    }

    pub fn ran_out(&self) -> bool {
        self.ran_out.get()
    }
}
