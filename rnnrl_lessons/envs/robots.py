"""A quicker step for PyBullet's flat robots. The physics, senses and rewards stay the same."""

import math
from typing import Any, cast

import gymnasium as gym
import numpy as np


class QuickStep(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Step the hopper, the half-cheetah or the walker with a few calls to the simulator.

    `pybullet-envs-gymnasium` asks about each link and joint in turn, and that takes several times
    as long as the physics. This asks about all at once. The package still does the resets.
    """

    def __init__(self, env: gym.Env) -> None:
        import pybullet

        gym.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)
        self.bullet, self.task = pybullet, cast(Any, env.unwrapped)

    def reset(self, **options: Any) -> tuple[np.ndarray, dict]:
        first = self.env.reset(**options)
        robot, client = self.task.robot, self.task.physicsClientId
        torso, joints = robot.robot_body, robot.ordered_joints
        self.body, self.torso = torso.bodies[torso.bodyIndex], torso.bodyPartIndex
        self.links = range(self.bullet.getNumJoints(self.body, client))
        self.joints = [joint.jointIndex for joint in joints]
        self.powers = [robot.power * joint.power_coef for joint in joints]
        self.limits = [(joint.lowerLimit, joint.upperLimit) for joint in joints]
        ((self.floor, _),) = self.task.ground_ids
        return first

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        task, robot, pushes = self.task, self.task.robot, np.asarray(action).tolist()
        pybullet, body, client = self.bullet, self.body, {"physicsClientId": task.physicsClientId}
        if len(pushes) != len(self.joints) or not math.isfinite(sum(pushes)):
            raise ValueError(f"An action is {len(self.joints)} finite numbers, got {action!r}.")
        torques = [power * min(max(push, -1), 1) for power, push in zip(self.powers, pushes)]
        mode = pybullet.TORQUE_CONTROL
        pybullet.setJointMotorControlArray(body, self.joints, mode, forces=torques, **client)
        pybullet.stepSimulation(**client)

        joints = []  # each one's angle, from -1 to 1 between its limits, then its speed
        states = pybullet.getJointStates(body, self.joints, **client)
        for (angle, speed, *_), (low, high) in zip(states, self.limits):
            joints += [2 * (angle - low) / (high - low) - 1, 0.1 * speed]
        links = pybullet.getLinkStates(body, self.links, computeLinkVelocity=1, **client)
        robot.body_real_xyz, turn, *_, velocity, _ = links[self.torso]  # the camera follows it
        height, (roll, pitch, yaw) = robot.body_real_xyz[2], pybullet.getEulerFromQuaternion(turn)
        # The package's centre is the mean of its parts, and the floor, at 0, counts as one.
        dx = robot.walk_target_x - sum(link[0][0] for link in links) / len(robot.parts)
        dy = robot.walk_target_y - sum(link[0][1] for link in links) / len(robot.parts)
        bearing, sin, cos = math.atan2(dy, dx) - yaw, math.sin(yaw), math.cos(yaw)
        vx, vy, vz = (0.3 * each for each in velocity)
        senses = [height - robot.initial_z, math.sin(bearing), math.cos(bearing)]
        senses += [cos * vx + sin * vy, cos * vy - sin * vx, vz, roll, pitch, *joints]
        observation = np.array(senses + robot.feet_contact.tolist(), np.float32).clip(-5, 5)

        alive = robot.alive_bonus(height, pitch)
        before, task.potential = task.potential, -math.hypot(dx, dy) / task.scene.dt
        costs = sum(
            task.electricity_cost * abs(push * speed) + task.stall_torque_cost * push**2
            for push, speed in zip(pushes, joints[1::2])
        ) / len(pushes)
        costs += task.joints_at_limit_cost * sum(abs(angle) > 0.99 for angle in joints[::2])
        # As in the package, the senses and the reward learn of a contact one step late.
        touching = {point[3] for point in pybullet.getContactPoints(body, self.floor, **client)}
        robot.feet_contact[:] = [foot.bodyPartIndex in touching for foot in robot.feet]
        fell = alive < 0 and type(robot).__name__ != "HalfCheetah"  # which may get up again
        return observation, alive + task.potential - before + costs, fell, False, {}
