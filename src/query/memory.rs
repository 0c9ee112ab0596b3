//! Shares a query's memory among its steps.

use datafusion::error::Result;
use datafusion::execution::memory_pool::{
    FairSpillPool, MemoryConsumer, MemoryPool, MemoryReservation,
};

/// The library's pool lets the steps that can go to disk take everything, and then fails a step
/// that cannot for want of very little. This one grants that little on top.
#[derive(Debug)]
pub struct Memory {
    pool: FairSpillPool,
    little: usize,
}

impl Memory {
    pub fn new(bytes: usize) -> Self {
        Self { pool: FairSpillPool::new(bytes), little: (bytes / 32).max(16 << 20) }
    }
}

impl MemoryPool for Memory {
    fn name(&self) -> &str {
        self.pool.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.pool.register(consumer)
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.pool.unregister(consumer)
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.pool.grow(reservation, bytes)
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.pool.shrink(reservation, bytes)
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let is_needed = !reservation.consumer().can_spill() || reservation.size() == 0;
        match self.pool.try_grow(reservation, bytes) {
            Err(_) if is_needed && reservation.size() + bytes <= self.little => {
                self.pool.grow(reservation, bytes);
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn reserved(&self) -> usize {
        self.pool.reserved()
    }
}

impl std::fmt::Display for Memory {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.pool.fmt(f)
    }
}
