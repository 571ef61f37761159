program steps
  use earpy
  implicit none
  integer :: step
  call earpy_phase("solve   ")
  call earpy_needs(ior(EARPY_CPU, EARPY_MEMORY))
  do step = 1, 10
    call earpy_progress(1)
    call earpy_progress(1.0)
    call earpy_phase("solve")
    call earpy_progress(1d0)
  end do
  print '(a)', "done"
end program
