"""Scripted experts, which test the engines in grasps and contacts and teach the shipped skills."""
