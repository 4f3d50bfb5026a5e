//! The measurements that a card's owner makes, and the lines in which `make calibrate` takes them.

use anyhow::{Context, Result};

use crate::{Bench, Conditions, measure};

/// The columns of [`Row::line`].
pub const HEADER: &str = "id,kind,conditions,value,unit,predicted";

/// One measurement. Where others have published the same, it has the id of theirs.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    /// Its name.
    pub id: &'static str,
    kind: &'static str,
    conditions: &'static str,
    /// That of its figure.
    pub unit: &'static str,
}

/// All of them, from the lightest to the heaviest.
pub fn rows() -> impl Iterator<Item = Row> {
    include_str!("rows.txt").lines().map(|line| {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        let [id, kind, unit, conditions] = cells[..] else {
            unreachable!("every line has four cells")
        };
        Row {
            id,
            kind,
            conditions,
            unit,
        }
    })
}

impl Row {
    /// Its figure on `bench`.
    pub fn measure(&self, bench: &mut Bench) -> Result<f64> {
        measure(self.kind, &Conditions::new(self.conditions), bench)?.context("no probe repeats it")
    }

    /// Its line of CSV. A table of measurements takes only positive values.
    pub fn line(&self, measured: f64, predicted: f64) -> String {
        let Row {
            id,
            kind,
            conditions,
            unit,
        } = self;
        let value = if measured >= 0.001 {
            format!("{measured:.3}")
        } else {
            String::new()
        };
        format!("{id},{kind},\"{conditions}\",{value},{unit},{predicted:.3}")
    }
}
