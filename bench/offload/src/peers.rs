//! Models of two usual policies. Each keeps whole units, and uploads ahead as far as its room allows.

use crate::engine::Shape;
use crate::timed::LINK;
use std::collections::VecDeque;

const WARM_UP: usize = 3;
const PASSES: usize = 5;

/// In a cycle, the unit that was used least recently is the next one needed. So nothing stays, and
/// all the room serves to upload ahead.
pub fn least_recently_used(shape: &Shape, room: u64, ratio: f64) -> f64 {
    time_of_a_pass(shape, 0, room, ratio)
}

/// The first units stay, and the others pass through room for two layers or the largest unit.
pub fn first_resident(shape: &Shape, room: u64, ratio: f64) -> f64 {
    let slots = (2 * shape.units[1]).max(shape.units[0]);
    let mut kept = 0;
    let residents = shape.units.iter().take_while(|&size| {
        kept += size;
        kept + slots <= room
    });
    let residents = residents.count();
    let kept: u64 = shape.units[..residents].iter().sum();
    time_of_a_pass(shape, residents, room - kept, ratio)
}

fn time_of_a_pass(shape: &Shape, residents: usize, mut free: u64, ratio: f64) -> f64 {
    let (mut computed, mut copied, mut warm) = (0.0f64, 0.0f64, 0.0);
    let (mut occupants, seconds) = (VecDeque::new(), shape.seconds(ratio));
    for pass in 0..WARM_UP + PASSES {
        if pass == WARM_UP {
            warm = computed;
        }
        for (unit, &size) in shape.units.iter().enumerate() {
            let copy = size as f64 / LINK;
            if unit < residents {
                computed += seconds[unit];
                continue;
            }
            while free < size
                && let Some((end, bytes)) = occupants.pop_front()
            {
                (copied, free) = (copied.max(end), free + bytes);
            }
            (copied, free) = (copied + copy, free - size);
            computed = computed.max(copied) + seconds[unit];
            occupants.push_back((computed, size));
        }
    }
    (computed - warm) / PASSES as f64
}
