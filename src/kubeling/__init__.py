"""Kubeling"""
