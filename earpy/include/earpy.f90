! The calls of earpy.h for Fortran 2003. Compile this file with the program; it may be copied into its sources.
!
! SPDX-License-Identifier: BSD-3-Clause
module earpy
  use, intrinsic :: iso_c_binding
  implicit none
  private
  public :: earpy_progress, earpy_phase, earpy_needs

  integer, parameter, public :: EARPY_CPU = 1, EARPY_MEMORY = 2, EARPY_GPU = 4, EARPY_IO = 8, EARPY_NETWORK = 16

  interface earpy_progress
    module procedure progress_by_double, progress_by_real, progress_by_integer
  end interface

  interface
    type(c_funptr) function dlsym(handle, name) bind(c)
      import
      type(c_ptr), value :: handle
      character(kind=c_char), intent(in) :: name(*)
    end function
  end interface

  abstract interface
    subroutine progress_call(amount) bind(c)
      import
      real(c_double), value :: amount
    end subroutine
    type(c_ptr) function phase_call(name) bind(c)
      import
      character(kind=c_char), intent(in) :: name(*)
    end function
    subroutine needs_call(resources) bind(c)
      import
      integer(c_int), value :: resources
    end subroutine
  end interface

  ! Threads that race to fill these in write the same values.
  logical, volatile :: has_looked = .false.
  type(c_funptr), volatile :: progress_at = c_null_funptr, phase_at = c_null_funptr, needs_at = c_null_funptr

contains

  recursive subroutine look_up()
    integer :: status
    call get_environment_variable("EARPY_JOB", status=status)
    if (status == 0) then
      progress_at = dlsym(c_null_ptr, "earpy_v1_progress" // c_null_char)
      phase_at = dlsym(c_null_ptr, "earpy_v1_phase" // c_null_char)
      needs_at = dlsym(c_null_ptr, "earpy_v1_needs" // c_null_char)
    end if
    has_looked = .true.
  end subroutine

  recursive subroutine progress_by_double(amount)
    real(c_double), intent(in) :: amount
    procedure(progress_call), pointer :: report
    if (.not. has_looked) call look_up()
    if (.not. c_associated(progress_at)) return
    call c_f_procpointer(progress_at, report)
    call report(amount)
  end subroutine

  recursive subroutine progress_by_real(amount)
    real(c_float), intent(in) :: amount
    call progress_by_double(real(amount, c_double))
  end subroutine

  recursive subroutine progress_by_integer(amount)
    integer, intent(in) :: amount
    call progress_by_double(real(amount, c_double))
  end subroutine

  recursive subroutine earpy_phase(name)
    character(*), intent(in) :: name
    procedure(phase_call), pointer :: report
    type(c_ptr) :: previous
    if (.not. has_looked) call look_up()
    if (.not. c_associated(phase_at)) return
    call c_f_procpointer(phase_at, report)
    previous = report(trim(name) // c_null_char)
  end subroutine

  recursive subroutine earpy_needs(resources)
    integer, intent(in) :: resources
    procedure(needs_call), pointer :: report
    if (.not. has_looked) call look_up()
    if (.not. c_associated(needs_at)) return
    call c_f_procpointer(needs_at, report)
    call report(int(resources, c_int))
  end subroutine

end module
