//! The activations of MobileNet v1 at 224 x 224 (Howard et al. 2017, table 1), in NCHW4c.

use stowage_core::Result;
use stowage_tensor::{DType, Scope, TensorDesc};

/// The output channels and stride of each depthwise separable block.
const BLOCKS: [(u64, u64); 13] = [
    (64, 1),
    (128, 2),
    (128, 1),
    (256, 2),
    (256, 1),
    (512, 2),
    (512, 1),
    (512, 1),
    (512, 1),
    (512, 1),
    (512, 1),
    (1024, 2),
    (1024, 1),
];

/// Each tensor is computed from the one before. As in a graph with some operators that have no
/// texture kernel, the input, the head and the output of every other block are buffers.
pub fn activations() -> Result<Vec<TensorDesc>> {
    let layer = |channels: u64, side, scope| {
        TensorDesc::new(&[1, channels / 4, side, side, 4], DType::F32, scope)
    };
    let (mut channels, mut side) = (32, 112);
    let mut layers = vec![
        layer(4, 224, Scope::Global),
        layer(channels, side, Scope::Texture),
    ];
    let scopes = [Scope::Global, Scope::Texture].into_iter().cycle();
    for ((outputs, stride), scope) in BLOCKS.into_iter().zip(scopes) {
        side /= stride;
        layers.push(layer(channels, side, Scope::Texture));
        channels = outputs;
        layers.push(layer(channels, side, scope));
    }
    layers.extend([1024, 1000].map(|channels| layer(channels, 1, Scope::Global)));
    layers.into_iter().collect()
}
