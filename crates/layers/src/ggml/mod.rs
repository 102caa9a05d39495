//! llama.cpp's growing cache. The library is preloaded, so that its functions take the place of some
//! of ggml's and llama's.
//!
//! Each K and V tensor gets a sparse buffer, with one *stream* of cells for each sequence or one for
//! all. Whatever is about to touch a tensor backs those pages first. A page starts as zeros.

mod allocation;
mod copies;
mod graphs;
mod growing;
mod library;
mod plan;
mod sequences;
mod tensor;
