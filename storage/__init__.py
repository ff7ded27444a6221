"""Write-once byte stores."""
