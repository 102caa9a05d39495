//! Has the Vulkan and OpenCL loaders of a command load Stowage's layers.

use anyhow::{Context, Result};
use serde_json::json;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// It is installed beside this program.
const LIBRARY: &str = "stowage-layers";
/// The library's path, for a run inside this one.
const LOADED: &str = "STOWAGE_RUN_LAYERS";
const GROWING_CACHE: &str = "STOWAGE_RUN_GROWING_CACHE";
/// What an unset `XDG_DATA_DIRS` means.
const DATA_FOLDERS: &str = "/usr/local/share:/usr/share";

/// `folder` lasts as long as the command.
pub fn load(folder: &Path, command: &mut Command, growing_cache: bool) -> Result<()> {
    let library = match std::env::var_os(LOADED) {
        Some(outer) => outer.into(),
        None => install(folder, command)?,
    };
    if growing_cache && std::env::var_os(GROWING_CACHE).is_none() {
        prepend(command, "LD_PRELOAD", &library, "");
        command.env(GROWING_CACHE, "1");
    }
    Ok(())
}

fn install(folder: &Path, command: &mut Command) -> Result<PathBuf> {
    let mut library = std::env::current_exe()?.with_file_name(LIBRARY);
    let missing = format!("cannot find the layers at {library:?}");
    library.metadata().context(missing)?;
    // Lists of libraries have no way to quote these, and JSON has only UTF-8.
    let bytes = library.as_os_str().as_bytes();
    if bytes.contains(&b':') || bytes.contains(&b' ') || !bytes.is_ascii() {
        let link = folder.join(LIBRARY);
        std::os::unix::fs::symlink(std::mem::replace(&mut library, link.clone()), link)?;
    }
    // An implicit layer loads whatever layers the program asks for, and lies above them.
    let manifest = json!({
        "file_format_version": "1.1.2",
        "layer": {
            "name": "VK_LAYER_STOWAGE_memory",
            "type": "GLOBAL",
            "description": "Counts device memory against the limit of `stowage run`",
            "library_path": library.to_string_lossy(),
            "api_version": "1.4.0",
            "implementation_version": "1",
            "functions": { "vkNegotiateLoaderLayerInterfaceVersion": "stowage_layer_negotiate" },
            "disable_environment": { "STOWAGE_NO_VULKAN_LAYER": "1" },
        },
    });
    let manifests = folder.join("vulkan/implicit_layer.d");
    std::fs::create_dir_all(&manifests)?;
    std::fs::write(manifests.join("stowage.json"), manifest.to_string())?;
    prepend(command, "XDG_DATA_DIRS", folder, DATA_FOLDERS);
    prepend(command, "OPENCL_LAYERS", &library, "");
    command.env(LOADED, &library);
    Ok(library)
}

fn prepend(command: &mut Command, variable: &str, first: &Path, default: &str) {
    let rest = std::env::var_os(variable).filter(|rest| !rest.is_empty());
    let (mut list, rest) = (OsString::from(first), rest.unwrap_or(default.into()));
    if !rest.is_empty() {
        list.extend([OsStr::new(":"), &rest]);
    }
    command.env(variable, list);
}
