//! Several models on one device.

use crate::rig::*;
use stowage::{ErrorKind, Policy, Pool, Request, Space};

#[test]
fn one_model_at_its_budget_neither_fails_nor_trims_another() {
    each(&CACHING, Some(64 * MIB), |rig| {
        let policy: Policy = rig.pool.name().parse().unwrap();
        let budgets = ["small", "large"].map(|name| {
            rig.device
                .budget(name, if name == "small" { 16 } else { 48 } * MIB)
                .unwrap()
        });
        let [small, large] = budgets
            .each_ref()
            .map(|budget| policy.pool_in(budget).unwrap());
        let full = small.allocate(16 * MIB).unwrap();
        drop(large.allocate(48 * MIB).unwrap());
        let error = small.allocate(MIB).unwrap_err();
        assert_eq!(
            error.out_of_memory().unwrap().limit_set_by.as_deref(),
            Some("the budget \"small\"")
        );
        assert_eq!(
            small.allocate(17 * MIB).unwrap_err().kind(),
            ErrorKind::TooLarge
        );
        assert_eq!(
            budgets.each_ref().map(|budget| budget.usage().held_bytes),
            [16 * MIB, 48 * MIB]
        );
        let _other = large.allocate(48 * MIB).unwrap();
        drop((small, full));
        assert_eq!(
            (budgets[0].usage().held_bytes, rig.mock.held_bytes()),
            (0, 48 * MIB)
        );
    });
}

#[test]
fn a_budget_is_under_the_devices_limit_too() {
    each(&ALL, Some(16 * MIB), |rig| {
        let pool = Policy::BFC
            .pool_in(&rig.device.budget("generous", GIB).unwrap())
            .unwrap();
        let _outside = rig.pool.allocate(12 * MIB).unwrap();
        assert_eq!(
            pool.allocate(8 * MIB)
                .unwrap_err()
                .out_of_memory()
                .unwrap()
                .limit,
            Some(16 * MIB)
        );
    });
}

#[test]
fn a_charge_takes_room_from_the_pools_until_it_is_dropped() {
    each(&ALL, Some(16 * MIB), |rig| {
        drop(rig.pool.allocate(16 * MIB).unwrap());
        let workspace = rig.device.charge(10 * MIB).unwrap();
        assert!(rig.mock.held_bytes() <= 6 * MIB);
        assert_eq!(
            rig.pool
                .allocate(8 * MIB)
                .unwrap_err()
                .out_of_memory()
                .unwrap()
                .charged_bytes,
            10 * MIB
        );
        assert_eq!(
            rig.device.charge(8 * MIB).unwrap_err().kind(),
            ErrorKind::OutOfMemory
        );
        assert_eq!(
            rig.device.charge(u64::MAX).unwrap_err().kind(),
            ErrorKind::TooLarge
        );
        drop(workspace);
        rig.pool.allocate(16 * MIB).unwrap();
    });
}

#[test]
fn pinned_memory_has_a_limit_of_its_own() {
    each(&[Policy::BFC], Some(4 * MIB), |rig| {
        rig.device.set_limit(Space::Pinned, Some(8 * MIB)).unwrap();
        let pinned = Pool::builder(&rig.device)
            .space(Space::Pinned)
            .build(Policy::BFC)
            .unwrap();
        let _both = (
            pinned.allocate(8 * MIB).unwrap(),
            rig.pool.allocate(4 * MIB).unwrap(),
        );
        assert!(
            pinned
                .allocate(1)
                .unwrap_err()
                .to_string()
                .starts_with("out of pinned memory")
        );
        assert_eq!(
            rig.refusal(Request::new(1).space(Space::Pinned)),
            ErrorKind::InvalidInput
        );
    });
}
