//! What users stored with a release opens whole in this one. The files are never edited.

mod commands;
mod release_0_1;
mod release_0_2;
