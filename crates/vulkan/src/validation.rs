//! Collects what the Khronos validation layer says.

use ash::vk;
use parking_lot::Mutex;
use std::ffi::c_void;
use std::sync::Arc;

type Messages = Mutex<Vec<String>>;

/// The warnings and errors of the validation layer, with synchronisation validation on. Clones
/// share them. Leaked objects are reported when the device goes, so look after dropping it.
///
/// ```
/// # mod stowage { pub use stowage_vulkan as vulkan; }
/// use stowage::vulkan::{Validation, Vulkan};
///
/// let validation = Validation::new();
/// drop(Vulkan::builder().validation(&validation).build(0));
/// assert!(validation.take_messages().is_empty());
/// ```
#[derive(Debug, Clone, Default)]
pub struct Validation(Arc<Messages>);

impl Validation {
    /// An empty collection, for [`VulkanBuilder::validation`](crate::VulkanBuilder::validation).
    pub fn new() -> Self {
        Self::default()
    }

    /// Removes and returns the messages so far. At most 1,000 are kept between calls.
    pub fn take_messages(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock())
    }

    /// A messenger made from this must not outlive `self`.
    pub(crate) fn messenger(&self) -> vk::DebugUtilsMessengerCreateInfoEXT<'static> {
        use vk::{
            DebugUtilsMessageSeverityFlagsEXT as Severity, DebugUtilsMessageTypeFlagsEXT as Type,
        };
        // General messages are the loader's, about other drivers on the machine.
        vk::DebugUtilsMessengerCreateInfoEXT::default()
            .message_severity(Severity::WARNING | Severity::ERROR)
            .message_type(Type::VALIDATION | Type::PERFORMANCE)
            .pfn_user_callback(Some(collect))
            .user_data(Arc::as_ptr(&self.0).cast_mut().cast())
    }
}

unsafe extern "system" fn collect(
    _: vk::DebugUtilsMessageSeverityFlagsEXT,
    _: vk::DebugUtilsMessageTypeFlagsEXT,
    data: *const vk::DebugUtilsMessengerCallbackDataEXT<'_>,
    messages: *mut c_void,
) -> vk::Bool32 {
    // SAFETY: the layer's data is valid during the call, and the instance keeps the messages alive.
    let (name, text, messages) = unsafe {
        (
            (*data).message_id_name_as_c_str().unwrap_or_default(),
            (*data).message_as_c_str().unwrap_or_default(),
            &*messages.cast::<Messages>(),
        )
    };
    let mut messages = messages.lock();
    if messages.len() < 1000 {
        messages.push(format!(
            "{}: {}",
            name.to_string_lossy(),
            text.to_string_lossy()
        ));
    }
    vk::FALSE
}
