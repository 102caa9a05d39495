//! Texture objects and DLPack.

use crate::engine::device;
use stowage_cuda::CudaStreamExt;
use stowage_cuda_stand_in::StandIn;
use stowage_pool::{Policy, Request};
use stowage_tensor::{DType, Scope, TensorAllocator, TensorDesc};

#[test]
fn texture_objects_are_destroyed_only_after_their_streams_work() {
    let driver = StandIn::load();
    {
        let device = device(0);
        let tensors = TensorAllocator::new(&Policy::BFC.pool(&device).unwrap());
        let stream = device.create_stream().unwrap();
        let desc = TensorDesc::new(&[3, 5, 4], DType::F16, Scope::Texture).unwrap();
        let request = Request::new(0).stream(&stream).zeroed(true);
        let churn = || (0..100).for_each(|_| drop(tensors.allocate_with(&desc, request).unwrap()));
        driver.stall(stream.cuda_stream().unwrap(), true);
        churn();
        assert_eq!(driver.calls("cuTexObjectDestroy"), 0);
        driver.stall(stream.cuda_stream().unwrap(), false);
        stream.synchronize().unwrap();
        churn();
        assert!(driver.calls("cuTexObjectDestroy") >= 100);
        device.trim().unwrap();
        assert_eq!(driver.calls("cuTexObjectDestroy"), 200);

        driver.fail("cuTexObjectCreate", 1, 0, 1);
        assert!(tensors.allocate(&desc).is_err());
        assert_eq!(tensors.used_bytes(), 0);
    }
    driver.assert_clean();
}

#[test]
fn dlpack_names_the_cuda_device_and_address() {
    let driver = StandIn::load();
    {
        let tensors = TensorAllocator::new(&Policy::BFC.pool(&device(1)).unwrap());
        let tensor = tensors.allocate_bytes(64, 1, DType::BF16).unwrap();
        let address = tensor.buffer().unwrap().device_address().unwrap();
        // SAFETY: only the header is read: `data`, `device` and the deleter are at these offsets.
        unsafe {
            let raw = tensor.to_dlpack().unwrap().into_raw();
            assert_eq!(raw.byte_add(32).cast::<u64>().read(), address);
            assert_eq!(raw.byte_add(40).cast::<[i32; 2]>().read(), [2, 1]);
            raw.byte_add(16).cast::<unsafe extern "C" fn(_)>().read()(raw);
        }
    }
    driver.assert_clean();
}
