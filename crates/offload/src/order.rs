//! Learns the order in which an engine uses its units.

use std::collections::{HashMap, HashSet};

/// Experts can follow each other in any order, so only this many steps for each unit are kept.
const STEPS_PER_UNIT: usize = 8;

/// A unit, after the one before it. A unit that a pass uses twice has two steps.
type Step = (usize, usize);

pub struct Order {
    /// The units that a pass uses, each once. It starts as the order in which they were declared.
    pub units: Vec<usize>,
    last: Option<Step>,
    after_step: HashMap<Step, usize>,
    after_unit: Vec<usize>,
    pass: Vec<usize>,
    steps_of_pass: HashSet<Step>,
    last_pass: Option<Vec<usize>>,
    /// The most units that were held at once in the last pass, and in this one so far.
    most_held: [usize; 2],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    SameUnit,
    NextUnit,
    NextPass,
}

impl Order {
    pub fn new(count: usize) -> Self {
        Self {
            units: (0..count).collect(),
            last: None,
            after_step: HashMap::new(),
            after_unit: (0..count).map(|unit| (unit + 1) % count).collect(),
            pass: Vec::new(),
            steps_of_pass: HashSet::new(),
            last_pass: None,
            most_held: [1; 2],
        }
    }

    /// Notes a use. A pass ends when one of its steps comes again.
    pub fn note(&mut self, unit: usize) -> Progress {
        let step = (self.last.map_or(unit, |last| last.1), unit);
        if let Some(last) = self.last {
            if last.1 == unit {
                return Progress::SameUnit;
            }
            if self.after_step.len() > STEPS_PER_UNIT * self.after_unit.len() {
                self.after_step.clear();
            }
            self.after_step.insert(last, unit);
            self.after_unit[last.1] = unit;
        }
        self.last = Some(step);
        let has_ended = self.steps_of_pass.contains(&step);
        if has_ended {
            self.end_pass();
        }
        self.steps_of_pass.insert(step);
        self.pass.push(unit);
        match has_ended {
            true => Progress::NextPass,
            false => Progress::NextUnit,
        }
    }

    /// A new order moves weights about, so after the first it counts only once it has come twice.
    fn end_pass(&mut self) {
        let mut seen = HashSet::new();
        let mut pass = std::mem::take(&mut self.pass);
        pass.retain(|&unit| seen.insert(unit));
        // The same cycle may be cut anywhere.
        let start = pass.iter().position(|&unit| unit == self.units[0]);
        pass.rotate_left(start.filter(|_| self.last_pass.is_some()).unwrap_or(0));
        if self.last_pass.as_ref().is_none_or(|last| *last == pass) {
            self.units.clone_from(&pass);
        }
        self.last_pass = Some(pass);
        self.steps_of_pass.clear();
        self.most_held = [self.most_held[1], 1];
    }

    pub fn note_held(&mut self, units: usize) {
        self.most_held[1] = self.most_held[1].max(units);
    }

    pub fn most_held(&self) -> usize {
        self.most_held[0].max(self.most_held[1])
    }

    /// The `count` units that are likely to come next.
    pub fn upcoming(&self, count: usize) -> Vec<usize> {
        let next = |step: &Step| {
            let unit = self.after_step.get(step);
            Some((step.1, *unit.unwrap_or(&self.after_unit[step.1])))
        };
        let steps = std::iter::successors(self.last, next).skip(1);
        steps.take(count).map(|step| step.1).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_that_is_used_twice_in_a_pass_has_both_its_successors() {
        let mut order = Order::new(5);
        for unit in [3, 1, 3, 0, 2].repeat(3) {
            order.note(unit);
        }
        assert_eq!(order.upcoming(6), [3, 1, 3, 0, 2, 3]);
        assert_eq!(order.units, [3, 1, 0, 2]);
    }
}
